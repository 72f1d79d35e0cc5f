# SPDX-License-Identifier: BSD-3-Clause
# What is installed in lib/uct-mlx4: one loader, and a folder for each UCX version. Building
# again with another --with-ucx and the same --prefix adds a folder.
#
#   libuct_mlx4.so.0
#   ucx-1.13/transports.so
#   ucx-1.13/transports-verbs.so
#   ucx-1.22/...

pkglib_LTLIBRARIES += libuct_mlx4.la
libuct_mlx4_la_SOURCES = \
	uct_mlx4/asan.c \
	uct_mlx4/client_server.c \
	uct_mlx4/decision.c \
	uct_mlx4/decision.h \
	uct_mlx4/engine_choice.c \
	uct_mlx4/engine_choice.h \
	uct_mlx4/fence.c \
	uct_mlx4/launcher.c \
	uct_mlx4/launcher.h \
	uct_mlx4/libucp.c \
	uct_mlx4/libucp.h \
	uct_mlx4/loader.c \
	uct_mlx4/loader_entry.h \
	uct_mlx4/mca.c \
	uct_mlx4/mca.h \
	uct_mlx4/node.c \
	uct_mlx4/node.h \
	uct_mlx4/off_switch.c \
	uct_mlx4/off_switch.h \
	uct_mlx4/open_mpi.c \
	uct_mlx4/pml_agreement.c \
	uct_mlx4/pml_agreement.h \
	uct_mlx4/symbols.c \
	uct_mlx4/symbols.h \
	uct_mlx4/typed_word.h \
	uct_mlx4/wireup.c
libuct_mlx4_la_LDFLAGS = -Wl,--no-undefined -Wl,libdl_stub.so

# The loader must load under any glibc from 2.17 on, since containers see it too.
EXTRA_libuct_mlx4_la_DEPENDENCIES = libdl_stub.so
EXTRA_DIST += uct_mlx4/libdl_stub.c
CLEANFILES += libdl_stub.so
libdl_stub.so: uct_mlx4/libdl_stub.c
	$(AM_V_CCLD)$(CC) -shared -fPIC -nostdlib -Wl,-soname,libdl.so.2 -o $@ \
		$(srcdir)/uct_mlx4/libdl_stub.c

# GCC refers weakly to __cxa_pure_virtual, so the static libstdc++ supplies it only when asked.
transportsdir = $(pkglibdir)/ucx-$(UCX_VERSION)
transports_LTLIBRARIES = transports.la transports-verbs.la
transports_la_SOURCES = uct_mlx4/loader_entry.cpp
transports_la_LIBADD = libplugin.la
transports_la_LDFLAGS = -module -avoid-version -Wl,--no-undefined -Wl,--gc-sections $(AM_LDFLAGS) \
	-Wl,--undefined=__cxa_pure_virtual -Wl,--version-script=$(srcdir)/uct_mlx4/transports.map
EXTRA_transports_la_DEPENDENCIES = uct_mlx4/transports.map
EXTRA_DIST += uct_mlx4/transports.map
transports_verbs_la_SOURCES = $(transports_la_SOURCES)
transports_verbs_la_CPPFLAGS = $(libplugin_verbs_la_CPPFLAGS)
transports_verbs_la_LIBADD = libplugin_verbs.la
transports_verbs_la_LDFLAGS = $(transports_la_LDFLAGS)
EXTRA_transports_verbs_la_DEPENDENCIES = uct_mlx4/transports.map

# The same layout in the build tree, where env.sh points at it.
noinst_DATA += env.sh
CLEANFILES += env.sh lib/uct-mlx4/libuct_mlx4.so.0 lib/uct-mlx4/ucx-$(UCX_VERSION)/transports*.so
env.sh: contrib/env.sh.in libuct_mlx4.la $(transports_LTLIBRARIES) Makefile
	$(AM_V_at)$(MKDIR_P) lib/uct-mlx4/ucx-$(UCX_VERSION)
	$(AM_V_at)$(LN_S) -f $(abs_builddir)/.libs/libuct_mlx4.so.0 lib/uct-mlx4/
	$(AM_V_at)$(LN_S) -f $(abs_builddir)/.libs/transports*.so lib/uct-mlx4/ucx-$(UCX_VERSION)/
	$(AM_V_GEN)sed -e 's|@bindir[@]|$(abs_builddir)|' -e 's|@pkglibdir[@]|$(abs_builddir)/lib/uct-mlx4|' \
		$(srcdir)/contrib/env.sh.in >$@
