# SPDX-License-Identifier: BSD-3-Clause
libengine_la_SOURCES +=
