# SPDX-License-Identifier: BSD-3-Clause
model_sources = \
	tests/model/lockstep.cpp \
	tests/model/lockstep.h \
	tests/model/model_test.cpp \
	tests/model/operations.cpp \
	tests/model/route.cpp \
	tests/model/route.h \
	tests/model/world.cpp \
	tests/model/world.h
EXTRA_DIST += $(model_sources)

CLEANFILES += model_test_unit.cpp
model_test_unit.cpp: Makefile
	$(AM_V_GEN)sources='$(uct_fixture_sources) $(model_sources)'; $(write_unit)
model_test_unit.$(OBJEXT): override CXXFLAGS += -O0 -g1 $(checked_cppflags)

check_PROGRAMS += tests/model/model_test
nodist_tests_model_model_test_SOURCES = model_test_unit.cpp
tests_model_model_test_LDFLAGS = $(AM_LDFLAGS) $(lockstep_ldflags)
lockstep_ldflags = -Wl,--wrap=nanosleep,--wrap=ucs_async_poll \
	-Wl,--wrap=ucs_async_set_event_handler,--wrap=ucs_async_add_timer \
	-Wl,--wrap=ucs_async_remove_handler
tests_model_model_test_LDADD = libchecked.la $(GTEST_LIBS)
