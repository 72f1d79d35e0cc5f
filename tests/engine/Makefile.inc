# SPDX-License-Identifier: BSD-3-Clause
# The engine's tests. They borrow the emulator's verbs fixture, which knows no WQE layout.
engine_test_sources = \
	tests/engine/completion_test.cpp \
	tests/engine/fixture.h \
	tests/engine/receive_test.cpp \
	tests/engine/send_test.cpp \
	tests/engine/twin_test.cpp
EXTRA_DIST += $(engine_test_sources) tests/engine/test_engine.py

engine_test_unit.cpp: Makefile
	$(AM_V_GEN)sources='tests/sim/rig.cpp $(engine_test_sources)'; $(write_unit)
engine_test_unit.o: override CXXFLAGS += -O0 -g1
CLEANFILES += engine_test_unit.cpp

check_PROGRAMS += tests/engine/engine_test
nodist_tests_engine_engine_test_SOURCES = engine_test_unit.cpp
tests_engine_engine_test_LDADD = libengine_general.la $(GTEST_LIBS)
