# SPDX-License-Identifier: BSD-3-Clause
# Builds UCX's UCP tests, unedited, in the current folder against the installed libraries.
# UCX_SOURCE is the source tree that they came from.
GTEST = $(UCX_SOURCE)/test/gtest

TESTS = am atomic fence memheap mmap peer_failure rma sockaddr stream tag tag_cancel tag_match \
	tag_probe tag_xfer wakeup wireup
OBJECTS = $(TESTS:%=test_ucp_%.o) ucp_test.o ucp_datatype.o our_transports.o \
	main.o mem_buffer.o test.o test_helpers.o \
	$(filter-out %_main.o,$(notdir $(patsubst %.cc,%.o,$(wildcard $(GTEST)/common/googletest/*.cc))))
vpath %.cc $(GTEST)/ucp $(GTEST)/common $(GTEST)/common/googletest

CPPFLAGS = -DHAVE_CONFIG_H -D_GNU_SOURCE -DTOP_SRCDIR='"."' -I. -I$(GTEST) \
	-I$(GTEST)/common/googletest -I$(UCX_SOURCE)/test -I$(UCX_SOURCE)/src
CXXFLAGS = -std=c++11 -O0 -w -pthread -fopenmp
WRAPPED = ucp_config_modify ucp_config_modify_internal getifaddrs _ZN3ucs16is_rdmacm_netdevEPKc \
	_ZN3ucs20test_time_multiplierEv

ucp_gtest: $(OBJECTS)
	$(CXX) $(CXXFLAGS) -rdynamic $^ -o $@ $(WRAPPED:%=-Wl,--wrap=%) -lucp -luct -lucs -lucm -ldl

$(OBJECTS): config.h suite.mk
