# SPDX-License-Identifier: BSD-3-Clause
# The doctor uses UCX's public API alone, so it meets the plug-in as a job does, in any UCX.
bin_PROGRAMS += uct-mlx4-doctor
uct_mlx4_doctor_SOURCES = \
	tools/doctor/adapters.cpp \
	tools/doctor/assumptions.cpp \
	tools/doctor/checks.h \
	tools/doctor/main.cpp \
	tools/doctor/open_mpi.cpp \
	tools/doctor/report.cpp \
	tools/doctor/report.h \
	tools/doctor/selection.cpp \
	tools/doctor/self_test.cpp \
	tools/uct/objects.cpp \
	tools/uct/objects.h
uct_mlx4_doctor_LDADD = libengine.la -lucp $(UCX_LIBS)
