# SPDX-License-Identifier: BSD-3-Clause
# The programs of the tests on Linux's own driver.
EXTRA_DIST += tests/vm/mpi_pinning.cpp

check_PROGRAMS += tests/vm/ucp_losses
tests_vm_ucp_losses_SOURCES = tests/vm/ucp_losses.cpp
tests_vm_ucp_losses_LDADD = $(UCX_LIBS) -lucp
