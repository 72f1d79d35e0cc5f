# SPDX-License-Identifier: BSD-3-Clause
uct_fixture_sources = \
	tests/uct/cluster.cpp \
	tests/uct/cluster.h \
	tests/uct/rank.cpp \
	tests/uct/rank.h \
	tools/uct/objects.cpp
uct_test_sources = \
	tests/uct/atomics_test.cpp \
	tests/uct/diagnosis_test.cpp \
	tests/uct/computing_test.cpp \
	tests/uct/endings_test.cpp \
	tests/uct/faults_test.cpp \
	tests/uct/live_test.cpp \
	tests/uct/long_messages_test.cpp \
	tests/uct/many_senders_test.cpp \
	tests/uct/messages_test.cpp \
	tests/uct/order_test.cpp \
	tests/uct/qp_watch.cpp \
	tests/uct/qp_watch.h \
	tests/uct/ring_test.cpp \
	tests/uct/settings_test.cpp \
	tests/uct/shortage_test.cpp \
	tests/uct/traffic.h \
	tests/uct/transfers_test.cpp \
	tests/uct/ud_test.cpp \
	tests/uct/wqe_test.cpp \
	tests/uct/wakeup_test.cpp \
	tests/uct/xrc_domain_test.cpp \
	tests/uct/xrc_test.cpp
EXTRA_DIST += $(uct_fixture_sources) $(uct_test_sources)

# One unit, not optimised: GoogleTest's macros take far longer to optimise than to run.
CLEANFILES += uct_test_unit.cpp
uct_test_unit.cpp: Makefile
	$(AM_V_GEN)sources='$(uct_fixture_sources) $(uct_test_sources)'; $(write_unit)
uct_test_unit.$(OBJEXT): override CXXFLAGS += -O0 -g1 $(checked_cppflags)

check_PROGRAMS += tests/uct/uct_test
nodist_tests_uct_uct_test_SOURCES = uct_test_unit.cpp
tests_uct_uct_test_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=ibv_modify_qp,--wrap=ibv_destroy_qp \
	-Wl,--wrap=ibv_modify_srq
tests_uct_uct_test_LDADD = libchecked.la $(GTEST_LIBS)

check_PROGRAMS += tests/uct/ucp_wait
tests_uct_ucp_wait_SOURCES = tests/uct/ucp_wait.cpp tests/uct/ucp_side.h
tests_uct_ucp_wait_LDADD = $(UCX_LIBS) -lucp

check_PROGRAMS += tests/uct/ucp_sleeper
tests_uct_ucp_sleeper_SOURCES = tests/uct/ucp_sleeper.cpp tests/uct/ucp_side.h
tests_uct_ucp_sleeper_LDADD = $(UCX_LIBS) -lucp

check_PROGRAMS += tests/uct/ucp_workers
tests_uct_ucp_workers_SOURCES = tests/uct/ucp_workers.cpp tests/uct/ucp_side.h
tests_uct_ucp_workers_LDADD = $(UCX_LIBS) -lucp

check_PROGRAMS += tests/uct/ucp_survivors
tests_uct_ucp_survivors_SOURCES = tests/uct/ucp_survivors.cpp tests/uct/ucp_child.h
tests_uct_ucp_survivors_LDADD = $(UCX_LIBS) -lucp

check_PROGRAMS += tests/uct/ucp_dead_target
tests_uct_ucp_dead_target_SOURCES = tests/uct/ucp_dead_target.cpp tests/uct/ucp_child.h
tests_uct_ucp_dead_target_LDADD = $(UCX_LIBS) -lucp

check_PROGRAMS += tests/uct/ucp_wire_up
tests_uct_ucp_wire_up_SOURCES = tests/uct/ucp_wire_up.cpp tests/uct/ucp_child.h
tests_uct_ucp_wire_up_LDADD = $(UCX_LIBS) -lucp

check_PROGRAMS += tests/uct/failing_allocations
tests_uct_failing_allocations_SOURCES = tests/uct/failing_allocations.cpp tools/uct/objects.cpp
tests_uct_failing_allocations_LDADD = $(UCX_LIBS) -ldl
