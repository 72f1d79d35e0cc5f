# SPDX-License-Identifier: BSD-3-Clause
# One non-recursive build: each folder's Makefile.inc adds to the lists that start here.
ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -I$(top_srcdir) $(UCX_CPPFLAGS) $(VERBS_CPPFLAGS)
AM_CFLAGS = -std=gnu11 -fvisibility=hidden $(WARNING_FLAGS)
AM_CXXFLAGS = -std=c++20 -pthread -fvisibility=hidden -fvisibility-inlines-hidden $(WARNING_FLAGS)
AM_LDFLAGS = $(RUNPATH_LDFLAGS)

bin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
EXTRA_PROGRAMS =
lib_LTLIBRARIES =
pkglib_LTLIBRARIES =
check_LTLIBRARIES =
include_HEADERS =
dist_man_MANS =
noinst_DATA =
CLEANFILES =
EXTRA_DIST = LICENSE autogen.sh dev tools/dev .clang-format .clang-tidy setup.cfg docs

# Definitions that single targets get, which clang-tidy needs in order to parse their sources.
TIDY_CPPFLAGS =

# libengine knows nothing of UCX. libplugin is the rest of the plug-in, and contains libengine;
# the module and the unit tests both link it.
noinst_LTLIBRARIES = libengine.la libplugin.la
nodist_libengine_la_SOURCES = engine_unit.cpp
libengine_la_LIBADD = $(VERBS_LIBS)
nodist_libplugin_la_SOURCES = iface_unit.cpp ep_unit.cpp
libplugin_la_LIBADD = libengine.la $(UCX_LIBS) -ldl

# The same with its invariants checked, for the tests. Their own units must be compiled alike.
checked_cppflags = -DMLX4_CHECKED
check_LTLIBRARIES += libchecked.la
nodist_libchecked_la_SOURCES = $(nodist_libplugin_la_SOURCES)
libchecked_la_CPPFLAGS = $(AM_CPPFLAGS) $(checked_cppflags)
libchecked_la_LIBADD = $(libplugin_la_LIBADD)

# Both again, on the verbs engine.
verbs_cppflags = -DMLX4_VERBS_ENGINE
noinst_LTLIBRARIES += libengine_verbs.la libplugin_verbs.la
nodist_libengine_verbs_la_SOURCES = verbs_engine_unit.cpp
libengine_verbs_la_LIBADD = $(PLAIN_VERBS_LIBS)
nodist_libplugin_verbs_la_SOURCES = $(nodist_libplugin_la_SOURCES)
libplugin_verbs_la_CPPFLAGS = $(AM_CPPFLAGS) $(verbs_cppflags)
libplugin_verbs_la_LIBADD = libengine_verbs.la $(UCX_LIBS) -ldl
check_LTLIBRARIES += libchecked_verbs.la
nodist_libchecked_verbs_la_SOURCES = $(nodist_libplugin_la_SOURCES)
libchecked_verbs_la_CPPFLAGS = $(libplugin_verbs_la_CPPFLAGS) $(checked_cppflags)
libchecked_verbs_la_LIBADD = $(libplugin_verbs_la_LIBADD)

# Their sources are compiled as three units. That parses the headers three times and not fifty,
# which counts when there is one build for each UCX version.
write_unit = printf '%s\n' $$sources | sed -n 's/.*\.cpp$$/%:include "&"/p' >$@
engine_unit.cpp: Makefile
	$(AM_V_GEN)sources='$(engine_sources) $(native_engine_sources)'; $(write_unit)
verbs_engine_unit.cpp: Makefile
	$(AM_V_GEN)sources='$(engine_sources) $(verbs_engine_sources)'; $(write_unit)
iface_unit.cpp: Makefile
	$(AM_V_GEN)sources='$(abi_sources) $(protocol_sources) $(md_sources) $(iface_sources)'; $(write_unit)
ep_unit.cpp: Makefile
	$(AM_V_GEN)sources='$(ep_sources) $(component_sources)'; $(write_unit)
CLEANFILES += engine_unit.cpp verbs_engine_unit.cpp iface_unit.cpp ep_unit.cpp
EXTRA_DIST += $(engine_sources) $(abi_sources) $(md_sources) $(iface_sources) $(ep_sources) \
	$(protocol_sources) $(component_sources) $(native_engine_sources) $(verbs_engine_sources)

include base/Makefile.inc
include engine/Makefile.inc
include abi/Makefile.inc
include protocol/Makefile.inc
include md/Makefile.inc
include iface/Makefile.inc
include ep/Makefile.inc
include uct_mlx4/Makefile.inc
include uct_mlx4/loader.inc
include sim/Makefile.inc
include tools/Makefile.inc
include tools/release/Makefile.inc
include contrib/Makefile.inc
include bench/Makefile.inc
include tests/Makefile.inc
include tests/abi/Makefile.inc
include tests/engine/Makefile.inc
include tests/protocol/Makefile.inc
include tests/uct/Makefile.inc
include tests/model/Makefile.inc
include tests/verbs/Makefile.inc
include tests/settings/Makefile.inc
include tests/traffic/Makefile.inc
include tests/fuzz/Makefile.inc
include tests/report/Makefile.inc
include tests/sanitizers/Makefile.inc

.PHONY: print-tidy-flags
print-tidy-flags:
	@printf '%s\n' $(DEFS) $(AM_CPPFLAGS) $(TIDY_CPPFLAGS) $(CPPFLAGS)
