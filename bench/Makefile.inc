# SPDX-License-Identifier: BSD-3-Clause
# The benchmark reaches the plug-in as any UCT program does, through libuct and the loader.
EXTRA_PROGRAMS += bench/uct_bench
bench_uct_bench_SOURCES = \
	bench/adapter.h \
	bench/async_pause.h \
	bench/commands.cpp \
	bench/commands.h \
	bench/footprint.cpp \
	bench/footprint.h \
	bench/main.cpp \
	bench/meter.h \
	bench/rig.cpp \
	bench/rig.h \
	bench/rows.cpp \
	bench/rows.h \
	bench/stopped_clock.h \
	tools/uct/objects.cpp
bench_uct_bench_LDADD = $(UCX_LIBS) $(VERBS_LIBS) $(BENCHMARK_LIBS) -ldl
EXTRA_DIST += $(srcdir)/bench/*.py bench/baseline.json bench/scorecard.tsv bench/cells.h \
	bench/host_tally.h bench/lockstep.h bench/mpi_patterns.cpp bench/shmem_patterns.cpp
CLEANFILES += bench/uct_bench

.PHONY: bench-programs
bench-programs: all bench/uct_bench
