# SPDX-License-Identifier: BSD-3-Clause
# What is installed in lib/uct-mlx4: one loader, and a folder for each UCX version. Building
# again with another --with-ucx and the same --prefix adds a folder.
#
#   libuct_mlx4.so.0
#   ucx-1.13/transports.so
#   ucx-1.22/transports.so

pkglib_LTLIBRARIES += libuct_mlx4.la
libuct_mlx4_la_SOURCES = \
	uct_mlx4/client_server.c \
	uct_mlx4/loader.c \
	uct_mlx4/loader.h \
	uct_mlx4/open_mpi.c \
	uct_mlx4/open_mpi.h \
	uct_mlx4/preload.c \
	uct_mlx4/symbols.c \
	uct_mlx4/symbols.h
libuct_mlx4_la_LIBADD = -ldl -lpthread
libuct_mlx4_la_LDFLAGS = -Wl,--no-undefined

transportsdir = $(pkglibdir)/ucx-$(UCX_VERSION)
transports_LTLIBRARIES = transports.la
transports_la_SOURCES = uct_mlx4/loader_entry.cpp
transports_la_LIBADD = libplugin.la
transports_la_LDFLAGS = -module -avoid-version -Wl,--no-undefined $(AM_LDFLAGS) \
	-Wl,--version-script=$(srcdir)/uct_mlx4/transports.map
EXTRA_DIST += uct_mlx4/transports.map

# The same layout in the build tree, where env.sh points at it.
noinst_DATA += env.sh
CLEANFILES += env.sh lib/uct-mlx4/libuct_mlx4.so.0 lib/uct-mlx4/ucx-$(UCX_VERSION)/transports.so
env.sh: contrib/env.sh.in libuct_mlx4.la transports.la Makefile
	$(AM_V_at)$(MKDIR_P) lib/uct-mlx4/ucx-$(UCX_VERSION)
	$(AM_V_at)$(LN_S) -f $(abs_builddir)/.libs/libuct_mlx4.so.0 lib/uct-mlx4/
	$(AM_V_at)$(LN_S) -f $(abs_builddir)/.libs/transports.so lib/uct-mlx4/ucx-$(UCX_VERSION)/
	$(AM_V_GEN)sed -e 's|@bindir[@]|$(abs_builddir)|' -e 's|@pkglibdir[@]|$(abs_builddir)/lib/uct-mlx4|' \
		$(srcdir)/contrib/env.sh.in >$@
