# SPDX-License-Identifier: BSD-3-Clause
# Builds the copy of UCX's UCT tests in the current folder against the installed libraries.
# UCX_SOURCE is the source tree that they came from.
TESTS = p2p_am p2p_rma p2p_mix p2p_err fence flush pending many2one_am event peer_failure \
	progress uct_ep zcopy_comp md mem
SOURCES = $(TESTS:%=uct/test_%.cc) $(wildcard uct/test_amo*.cc) uct/uct_test.cc \
	uct/uct_p2p_test.cc $(addprefix common/,main.cc mem_buffer.cc test.cc test_helpers.cc) \
	$(filter-out %_main.cc,$(wildcard common/googletest/*.cc))

CPPFLAGS = -DHAVE_CONFIG_H -D_GNU_SOURCE -DTOP_SRCDIR='"."' -I. -Icommon/googletest -I$(UCX_SOURCE)/test \
	-I$(UCX_SOURCE)/src
CXXFLAGS = -std=c++11 -O0 -g1 -w -pthread -fopenmp

uct_gtest: $(SOURCES:.cc=.o)
	$(CXX) $(CXXFLAGS) -rdynamic $^ -o $@ -luct -lucs -lucm -ldl
