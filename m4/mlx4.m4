# SPDX-License-Identifier: BSD-3-Clause
# Reads the options, finds the compiler, UCX and libibverbs, and names whatever is missing.

AC_DEFUN([MLX4_OPTIONS], [
    AC_ARG_ENABLE([emulator],
        [AS_HELP_STRING([--disable-emulator], [neither build nor install the emulator mlx4sim])])
    AM_CONDITIONAL([EMULATOR], [test "x$enable_emulator" != xno])

    AC_ARG_WITH([report-address], [AS_HELP_STRING([--with-report-address=ADDRESS],
        [the mail address or URL to which the doctor asks users to send reports from real cards
         (default: none)])])
    # It passes through make, the shell and a C string, so it must need no quoting in any of them.
    AS_CASE([$with_report_address], [no], [with_report_address=],
        [yes | *[[!A-Za-z0-9@:/._+~%?=\&-]]*],
        [AC_MSG_ERROR([--with-report-address needs a mail address or a URL, of letters, digits and @:/._+~%?=&- only])])
    AC_SUBST([REPORT_ADDRESS], [$with_report_address])
])

AC_DEFUN([MLX4_CHECK_COMPILER], [
    AC_MSG_CHECKING([whether $CXX compiles C++20])
    mlx4_saved_CXXFLAGS=$CXXFLAGS
    CXXFLAGS="-std=c++20 $CXXFLAGS"
    AC_COMPILE_IFELSE(
        [AC_LANG_PROGRAM([[#include <bit>
                           #include <span>]], [[return std::bit_cast<int>(0u);]])],
        [AC_MSG_RESULT([yes])],
        [AC_MSG_RESULT([no])
         AC_MSG_ERROR([a C++20 compiler is needed: set CXX to g++ 12 or clang++ 14, or later])])
    CXXFLAGS=$mlx4_saved_CXXFLAGS

    AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
    WARNING_FLAGS="-Wall -Wextra"
    AS_IF([test "x$enable_werror" = xyes], [WARNING_FLAGS="$WARNING_FLAGS -Werror"])
    AC_SUBST([WARNING_FLAGS])
])

# An application may bring a libstdc++ that is older than the compiler's, so the transports and the
# doctor carry their own. libtool ignores -static-libstdc++ for a library: it names the compiler's
# libraries itself, from a list that is changed here.
AC_DEFUN([MLX4_STATIC_LIBSTDCXX], [
    AC_MSG_CHECKING([for a static libstdc++])
    mlx4_saved_LDFLAGS=$LDFLAGS
    LDFLAGS="-static-libstdc++ $LDFLAGS"
    AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <string>]], [[return std::stoi("0");]])],
        [AC_MSG_RESULT([yes])],
        [AC_MSG_RESULT([no])
         AC_MSG_ERROR([libstdc++.a not found: install libstdc++-static])])
    LDFLAGS=$mlx4_saved_LDFLAGS
    postdeps_CXX=`echo "$postdeps_CXX" | sed 's/-lstdc++/-l:libstdc++.a/g'`
])

# MLX4_FLAGS_FOR_PREFIX(NAME, DIR): sets NAME_CPPFLAGS and NAME_LIBS to search DIR, unless it
# is a place where the compiler looks anyway. The run path is kept apart, since libtool does not
# pass one on from a convenience library.
AC_DEFUN([MLX4_FLAGS_FOR_PREFIX], [
    AS_CASE([$2], ['' | yes | /usr | /usr/], [], [
        mlx4_libdir=$2/lib
        AS_IF([test -d "$2/lib64"], [mlx4_libdir=$2/lib64])
        $1_CPPFLAGS="-isystem $2/include"
        $1_LIBS="-L$mlx4_libdir"
        RUNPATH_LDFLAGS="$RUNPATH_LDFLAGS -Wl,-rpath,$mlx4_libdir"])
    AC_SUBST([RUNPATH_LDFLAGS])
    AC_SUBST([$1_CPPFLAGS])
    AC_SUBST([$1_LIBS])
])

# MLX4_TRY_LINK(NAME, INCLUDES, BODY, ERROR): links a program with NAME's flags, or stops.
AC_DEFUN([MLX4_TRY_LINK], [
    AC_MSG_CHECKING([for $1])
    mlx4_saved_CPPFLAGS=$CPPFLAGS mlx4_saved_LIBS=$LIBS
    CPPFLAGS="$$1_CPPFLAGS $CPPFLAGS" LIBS="$RUNPATH_LDFLAGS $$1_LIBS $LIBS"
    AC_LINK_IFELSE([AC_LANG_PROGRAM([[$2]], [[$3]])],
        [AC_MSG_RESULT([yes])], [AC_MSG_RESULT([no]); AC_MSG_ERROR([$4])])
    CPPFLAGS=$mlx4_saved_CPPFLAGS LIBS=$mlx4_saved_LIBS
])

AC_DEFUN([MLX4_CHECK_UCX], [
    AC_ARG_WITH([ucx], [AS_HELP_STRING([--with-ucx=DIR], [build for the UCX installed in DIR])])
    AS_CASE([$with_ucx], ['' | yes], [],
        [AS_IF([test ! -f "$with_ucx/include/uct/api/uct.h"],
            [AC_MSG_ERROR([no UCX in $with_ucx: include/uct/api/uct.h is not there])])])
    MLX4_FLAGS_FOR_PREFIX([UCX], [$with_ucx])
    # UCX's inline locks need libpthread before glibc 2.34, and libtool drops -pthread for a module.
    UCX_LIBS="$UCX_LIBS -luct -lucs -lpthread"
    MLX4_TRY_LINK([UCX], [#include <uct/api/uct.h>], [return uct_query_components(0, 0);],
        [UCX not found: install libucx-dev or ucx-devel, or pass --with-ucx=DIR])

    mlx4_saved_CPPFLAGS=$CPPFLAGS
    CPPFLAGS="$UCX_CPPFLAGS $CPPFLAGS"
    AC_COMPUTE_INT([ucx_major], [UCT_VERNO_MAJOR], [#include <uct/api/version.h>])
    AC_COMPUTE_INT([ucx_minor], [UCT_VERNO_MINOR], [#include <uct/api/version.h>])
    CPPFLAGS=$mlx4_saved_CPPFLAGS
    AC_SUBST([UCX_VERSION], [$ucx_major.$ucx_minor])
    AS_IF([test "$ucx_major" -ne 1 || test "$ucx_minor" -lt 13 || test "$ucx_minor" -gt 23],
        [AC_MSG_ERROR([found UCX $UCX_VERSION, but only 1.13 to 1.23 are supported: pass --with-ucx=DIR])])
])

# The plug-in must share its libibverbs with UCX, so one that lies beside UCX is preferred.
AC_DEFUN([MLX4_CHECK_VERBS], [
    AC_ARG_WITH([verbs], [AS_HELP_STRING([--with-verbs=DIR],
        [use the rdma-core in DIR (default: the one beside UCX, else the system's)])])
    AS_IF([test -z "$with_verbs" && test -f "$with_ucx/include/infiniband/verbs.h"],
        [with_verbs=$with_ucx])
    MLX4_FLAGS_FOR_PREFIX([VERBS], [$with_verbs])
    AC_SUBST([PLAIN_VERBS_LIBS], ["$VERBS_LIBS -libverbs"])
    VERBS_LIBS="$VERBS_LIBS -lmlx4 -libverbs"
    MLX4_TRY_LINK([VERBS], [#include <infiniband/mlx4dv.h>],
        [return mlx4dv_init_obj(0, 0) + ibv_fork_init();],
        [libibverbs with mlx4dv not found: install libibverbs-dev or rdma-core-devel, or pass --with-verbs=DIR])

    # base/old_verbs.h stands in for these.
    mlx4_saved_CPPFLAGS=$CPPFLAGS
    CPPFLAGS="$VERBS_CPPFLAGS $CPPFLAGS"
    AC_CHECK_DECL([ibv_query_gid_ex], [], [AC_DEFINE([MLX4_LACKS_IBV_QUERY_GID_EX])],
        [#include <infiniband/verbs.h>])
    AC_CHECK_DECL([ibv_is_fork_initialized], [], [AC_DEFINE([MLX4_LACKS_IBV_IS_FORK_INITIALIZED])],
        [#include <infiniband/verbs.h>])
    CPPFLAGS=$mlx4_saved_CPPFLAGS
])
