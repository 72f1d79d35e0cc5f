# SPDX-License-Identifier: BSD-3-Clause
# Only for a tree that is configured with clang and -fsanitize=fuzzer-no-link: see ./dev fuzz.
fuzz_sources = \
	tests/fuzz/addresses.cpp \
	tests/fuzz/input.h \
	tests/fuzz/main.cpp \
	tests/fuzz/packets.cpp \
	tests/fuzz/rings.cpp \
	tests/fuzz/rogue.cpp \
	tests/fuzz/rogue.h
EXTRA_DIST += $(fuzz_sources)

CLEANFILES += fuzz_unit.cpp tests/fuzz/fuzzer
fuzz_unit.cpp: Makefile
	$(AM_V_GEN)sources='tools/uct/objects.cpp tests/uct/rank.cpp tests/model/lockstep.cpp $(fuzz_sources)'; $(write_unit)

# UCX calls an interface's progress function through a pointer of another type.
fuzz_unit.$(OBJEXT): override CXXFLAGS += -fno-sanitize=function $(checked_cppflags)

EXTRA_PROGRAMS += tests/fuzz/fuzzer
nodist_tests_fuzz_fuzzer_SOURCES = fuzz_unit.cpp
tests_fuzz_fuzzer_LDFLAGS = $(AM_LDFLAGS) $(lockstep_ldflags) -fsanitize=fuzzer
tests_fuzz_fuzzer_LDADD = libchecked.la
