# SPDX-License-Identifier: BSD-3-Clause
# pytest runs every test, the GoogleTest binaries among them.
EXTRA_DIST += \
	tests/conftest.py \
	$(srcdir)/tests/*/*.py \
	$(srcdir)/tests/cases/*.cpp \
	$(srcdir)/tests/jobs/*.cpp \
	$(srcdir)/tests/jobs/*.h \
	$(srcdir)/tests/layouts/*.cpp \
	$(srcdir)/tests/layouts/*.h \
	$(srcdir)/tests/loader/*.c \
	$(srcdir)/tests/md/*.cpp \
	tests/abi/layout_check.inc \
	tests/open_descriptors.h \
	tests/parity/melt.lammps \
	tests/parity/water.mdp \
	tests/parity/water.nwchem \
	tests/parity/water.top \
	tests/ucp_suite/our_transports.cpp \
	tests/ucp_suite/suite.mk \
	tests/ucx_suite/suite.mk

check_PROGRAMS += tests/self/outcomes
tests_self_outcomes_SOURCES = tests/self/outcomes.cpp
tests_self_outcomes_LDADD = $(GTEST_LIBS)

.PHONY: test-programs
# The tests need the emulator, even where it is not to be installed.
test-programs: all mlx4sim$(EXEEXT) $(check_LTLIBRARIES) $(check_PROGRAMS)

check-local: test-programs
	MLX4_BUILD_DIR=$(abs_builddir) $(PYTHON) -B -m pytest $(srcdir)/tests $(PYTEST_FLAGS)

# What the tests themselves build.
clean-local:
	rm -rf programs ucx-1.* floor
