# SPDX-License-Identifier: BSD-3-Clause
# The threaded tests alone, for a tree that is configured with -fsanitize=thread.
EXTRA_DIST += tests/sanitizers/threads_test.cpp tests/sanitizers/tsan.supp

CLEANFILES += threads_test_unit.cpp tests/sanitizers/threads_test
threads_test_unit.cpp: Makefile
	$(AM_V_GEN)sources='$(uct_fixture_sources) tests/uct/live_test.cpp tests/uct/wakeup_test.cpp tests/sanitizers/threads_test.cpp'; $(write_unit)
threads_test_unit.$(OBJEXT): override CXXFLAGS += -O0 -g1 $(checked_cppflags)

EXTRA_PROGRAMS += tests/sanitizers/threads_test
nodist_tests_sanitizers_threads_test_SOURCES = threads_test_unit.cpp
tests_sanitizers_threads_test_LDADD = libchecked.la $(GTEST_LIBS)
