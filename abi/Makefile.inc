# SPDX-License-Identifier: BSD-3-Clause
libplugin_la_SOURCES +=
