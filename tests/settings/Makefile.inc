# SPDX-License-Identifier: BSD-3-Clause
settings_test_sources = \
	tests/settings/adapter_test.cpp \
	tests/settings/fabric_test.cpp \
	tests/settings/fixture.cpp \
	tests/settings/fixture.h \
	tests/settings/queues_test.cpp \
	tests/settings/timeouts_test.cpp
EXTRA_DIST += $(settings_test_sources)

CLEANFILES += settings_test_unit.cpp
settings_test_unit.cpp: Makefile
	$(AM_V_GEN)sources='$(uct_fixture_sources) $(settings_test_sources)'; $(write_unit)
settings_test_unit.$(OBJEXT): override CXXFLAGS += -O0 -g1 $(checked_cppflags)

check_PROGRAMS += tests/settings/settings_test
nodist_tests_settings_settings_test_SOURCES = settings_test_unit.cpp
tests_settings_settings_test_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=ibv_modify_qp,--wrap=ibv_create_ah \
	-Wl,--wrap=ibv_fork_init,--wrap=ucs_async_add_timer
tests_settings_settings_test_LDADD = libchecked.la $(GTEST_LIBS)
