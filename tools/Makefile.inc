# SPDX-License-Identifier: BSD-3-Clause
# The doctor uses UCX's public API alone, so it meets the plug-in as a job does, in any UCX.
doctor_sources = \
	tools/doctor/adapters.cpp \
	tools/doctor/assumptions.cpp \
	tools/doctor/checked_messages.cpp \
	tools/doctor/checked_messages.h \
	tools/doctor/checks.h \
	tools/doctor/command.h \
	tools/doctor/fabric/meeting.cpp \
	tools/doctor/fabric/meeting.h \
	tools/doctor/fabric/rail_test.cpp \
	tools/doctor/fabric/rail_test.h \
	tools/doctor/fabric/records.h \
	tools/doctor/fabric/take_part.cpp \
	tools/doctor/fabric/take_part.h \
	tools/doctor/fabric/verdict.cpp \
	tools/doctor/fabric/verdict.h \
	tools/doctor/json.h \
	tools/doctor/main.cpp \
	tools/doctor/memory.cpp \
	tools/doctor/open_mpi.cpp \
	tools/doctor/options.cpp \
	tools/doctor/options.h \
	tools/doctor/platform.cpp \
	tools/doctor/plug_in.cpp \
	tools/doctor/ports.cpp \
	tools/doctor/prober.cpp \
	tools/doctor/prober.h \
	tools/doctor/report.cpp \
	tools/doctor/report.h \
	tools/doctor/selection.cpp \
	tools/doctor/self_test.cpp \
	tools/doctor/summary.cpp \
	tools/doctor/summary.h \
	tools/doctor/verbs_port.cpp \
	tools/doctor/verbs_port.h
EXTRA_DIST += $(doctor_sources)
CLEANFILES += doctor_unit.cpp
doctor_unit.cpp: Makefile
	$(AM_V_GEN)sources='$(doctor_sources)'; $(write_unit)

bin_PROGRAMS += uct-mlx4-doctor
nodist_uct_mlx4_doctor_SOURCES = doctor_unit.cpp release.cpp
uct_mlx4_doctor_SOURCES = \
	protocol/port_address.cpp \
	uct_mlx4/engine_choice.c \
	uct_mlx4/node.c \
	uct_mlx4/off_switch.c \
	uct_mlx4/report/figures.cpp \
	tools/doctor/json.cpp \
	tools/uct/objects.cpp \
	tools/uct/objects.h
uct_mlx4_doctor_CPPFLAGS = $(AM_CPPFLAGS) $(JSON_CFLAGS)
# It runs in a job's environment, where an older libstdc++ may come first.
uct_mlx4_doctor_LDFLAGS = -static-libstdc++ $(AM_LDFLAGS)
uct_mlx4_doctor_LDADD = libengine.la -lucp $(UCX_LIBS) -ldl
