# SPDX-License-Identifier: BSD-3-Clause
# The UCT-level tests and the random test again, on the verbs engine. Those of XRC and of the
# native WQEs are left out.
EXTRA_DIST += $(srcdir)/tests/verbs/*.cpp
CLEANFILES += verbs_uct_test_unit.cpp verbs_model_test_unit.cpp
verbs_uct_test_unit.cpp: Makefile
	$(AM_V_GEN)sources='$(uct_fixture_sources) $(uct_test_sources) tests/verbs/engine_test.cpp'; \
		sources=$$(printf '%s\n' $$sources | grep -v '/xrc_\|/wqe_test'); $(write_unit)
verbs_model_test_unit.cpp: Makefile
	$(AM_V_GEN)sources='$(uct_fixture_sources) $(model_sources)'; $(write_unit)
verbs_uct_test_unit.$(OBJEXT) verbs_model_test_unit.$(OBJEXT): \
	override CXXFLAGS += -O0 -g1 $(checked_cppflags) $(verbs_cppflags)

check_PROGRAMS += tests/verbs/rules
tests_verbs_rules_SOURCES = tests/verbs/rules.cpp
tests_verbs_rules_LDADD = $(PLAIN_VERBS_LIBS)

check_PROGRAMS += tests/verbs/uct_test tests/verbs/model_test
nodist_tests_verbs_uct_test_SOURCES = verbs_uct_test_unit.cpp
tests_verbs_uct_test_LDFLAGS = $(tests_uct_uct_test_LDFLAGS)
tests_verbs_uct_test_LDADD = libchecked_verbs.la $(VERBS_LIBS) $(GTEST_LIBS)
nodist_tests_verbs_model_test_SOURCES = verbs_model_test_unit.cpp
tests_verbs_model_test_LDFLAGS = $(tests_model_model_test_LDFLAGS)
tests_verbs_model_test_LDADD = libchecked_verbs.la $(GTEST_LIBS)
