# SPDX-License-Identifier: BSD-3-Clause
# The emulator's own tests. They use libibverbs and nothing of the plug-in.
sim_test_sources = \
	tests/sim/datagram_test.cpp \
	tests/sim/fabric_test.cpp \
	tests/sim/hand_ring.h \
	tests/sim/infinihost.h \
	tests/sim/infinihost_rules_test.cpp \
	tests/sim/infinihost_test.cpp \
	tests/sim/jitter_test.cpp \
	tests/sim/kernel_test.cpp \
	tests/sim/operations_test.cpp \
	tests/sim/pinning_test.cpp \
	tests/sim/protocol_test.cpp \
	tests/sim/rig.cpp \
	tests/sim/rig.h \
	tests/sim/timing_test.cpp \
	tests/sim/traps_test.cpp \
	tests/sim/violations_test.cpp \
	tests/sim/xrc_test.cpp
EXTRA_DIST += $(sim_test_sources) tests/sim/test_command.py tests/sim/test_stock_tools.py \
	tests/sim/test_infinihost.py tests/sim/test_verbs.py

sim_test_unit.cpp: Makefile
	$(AM_V_GEN)sources='$(sim_test_sources)'; $(write_unit)
# Their time goes into system calls, so optimising them would only slow the build.
sim_test_unit.o: override CXXFLAGS += -O0 -g1
CLEANFILES += sim_test_unit.cpp

check_PROGRAMS += tests/sim/sim_test
nodist_tests_sim_sim_test_SOURCES = sim_test_unit.cpp
tests_sim_sim_test_LDADD = $(GTEST_LIBS) $(VERBS_LIBS)

include tests/vm/Makefile.inc
