# SPDX-License-Identifier: BSD-3-Clause
# The random traffic with the transports linked in, for a tree that is configured with a sanitizer.
# Other runs compile it for their own UCX, and load the module.
EXTRA_PROGRAMS += tests/traffic/linked_traffic
CLEANFILES += tests/traffic/linked_traffic
tests_traffic_linked_traffic_SOURCES = \
	tests/traffic/board.h \
	tests/traffic/messages.h \
	tests/traffic/peer.h \
	tests/traffic/ucp_random_traffic.cpp \
	tests/traffic/worker.h
tests_traffic_linked_traffic_CPPFLAGS = $(AM_CPPFLAGS) -DMLX4_LINKED_IN
tests_traffic_linked_traffic_LDADD = libchecked.la -lucp
