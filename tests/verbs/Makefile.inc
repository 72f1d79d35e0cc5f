# SPDX-License-Identifier: BSD-3-Clause
# The UCT-level tests and the random test again, on the verbs engine.
CLEANFILES += verbs_uct_test.cpp verbs_model_test.cpp
verbs_uct_test.cpp: uct_test_unit.cpp
	$(AM_V_GEN)cp uct_test_unit.cpp $@
verbs_model_test.cpp: model_test_unit.cpp
	$(AM_V_GEN)cp model_test_unit.cpp $@
verbs_uct_test.$(OBJEXT) verbs_model_test.$(OBJEXT): \
	override CXXFLAGS += -O0 -g1 $(checked_cppflags) $(verbs_cppflags)

check_PROGRAMS += tests/verbs/uct_test tests/verbs/model_test
nodist_tests_verbs_uct_test_SOURCES = verbs_uct_test.cpp
tests_verbs_uct_test_LDFLAGS = $(tests_uct_uct_test_LDFLAGS)
tests_verbs_uct_test_LDADD = libchecked_verbs.la $(VERBS_LIBS) $(GTEST_LIBS)
nodist_tests_verbs_model_test_SOURCES = verbs_model_test.cpp
tests_verbs_model_test_LDFLAGS = $(tests_model_model_test_LDFLAGS)
tests_verbs_model_test_LDADD = libchecked_verbs.la $(GTEST_LIBS)
