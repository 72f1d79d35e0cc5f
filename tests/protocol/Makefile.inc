# SPDX-License-Identifier: BSD-3-Clause
# The state machines of protocol/, with no adapter.
protocol_test_sources = \
	tests/protocol/channel_test.cpp \
	tests/protocol/credits_test.cpp \
	tests/protocol/eager_ring_test.cpp \
	tests/protocol/xrc_test.cpp
EXTRA_DIST += $(protocol_test_sources)

CLEANFILES += protocol_test_unit.cpp
protocol_test_unit.cpp: Makefile
	$(AM_V_GEN)sources='$(protocol_test_sources)'; $(write_unit)
protocol_test_unit.$(OBJEXT): override CXXFLAGS += -O0 -g1 $(checked_cppflags)

check_PROGRAMS += tests/protocol/protocol_test
nodist_tests_protocol_protocol_test_SOURCES = protocol_test_unit.cpp
tests_protocol_protocol_test_LDADD = libchecked.la $(GTEST_LIBS)
