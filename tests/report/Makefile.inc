# SPDX-License-Identifier: BSD-3-Clause
check_PROGRAMS += tests/report/traffic
tests_report_traffic_SOURCES = tests/report/traffic.cpp tools/uct/objects.cpp
tests_report_traffic_LDADD = $(UCX_LIBS)
EXTRA_DIST += tests/report/mpi_blocking_sends.cpp tests/report/version_1
