# SPDX-License-Identifier: BSD-3-Clause
# The emulator's own tests. They use libibverbs and nothing of the plug-in.
EXTRA_DIST += tests/sim/test_command.py tests/sim/test_stock_tools.py tests/sim/test_verbs.py

# Their time goes into system calls, so optimising them would only slow the build.
tests/sim/%.o: override CXXFLAGS += -O0 -g1

check_PROGRAMS += tests/sim/sim_test
tests_sim_sim_test_LDADD = $(GTEST_LIBS) $(VERBS_LIBS)
tests_sim_sim_test_SOURCES = \
	tests/sim/datagram_test.cpp \
	tests/sim/fabric_test.cpp \
	tests/sim/hand_ring.h \
	tests/sim/jitter_test.cpp \
	tests/sim/operations_test.cpp \
	tests/sim/protocol_test.cpp \
	tests/sim/rig.cpp \
	tests/sim/rig.h \
	tests/sim/traps_test.cpp \
	tests/sim/violations_test.cpp \
	tests/sim/xrc_test.cpp
