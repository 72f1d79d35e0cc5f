# SPDX-License-Identifier: BSD-3-Clause
AC_PREREQ([2.69])
AC_INIT([uct-mlx4], [0.2.0])
AC_CONFIG_SRCDIR([uct_mlx4/Makefile.inc])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AM_INIT_AUTOMAKE([1.13 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

# There is no config.h: UCX's installed headers would include it in place of their own.

AC_PROG_CC
AC_PROG_CXX
AC_PROG_LN_S
AC_SUBST([ARFLAGS], [cr])
LT_INIT([disable-static])
AC_LANG([C++])
PKG_PROG_PKG_CONFIG

MLX4_OPTIONS
MLX4_CHECK_COMPILER
MLX4_STATIC_LIBSTDCXX
MLX4_CHECK_UCX
MLX4_CHECK_VERBS
PKG_CHECK_MODULES([JSON], [nlohmann_json >= 3.9], [],
    [AC_MSG_ERROR([nlohmann/json not found: install nlohmann-json3-dev or json-devel, or set PKG_CONFIG_PATH])])

PKG_CHECK_MODULES([GTEST], [gmock_main], [],
    [AC_MSG_WARN([GoogleTest not found: 'make check' needs libgtest-dev and libgmock-dev])])
PKG_CHECK_MODULES([BENCHMARK], [benchmark], [],
    [AC_MSG_WARN([Google Benchmark not found: 'make bench' needs libbenchmark-dev])])
AC_ARG_VAR([PYTHON], [a Python 3 that has pytest, for 'make check'])
AC_PATH_PROG([PYTHON], [python3], [python3], [/usr/bin$PATH_SEPARATOR$PATH])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
AC_MSG_NOTICE([uct-mlx4 will be built for UCX $UCX_VERSION])
