# SPDX-License-Identifier: BSD-3-Clause
check_PROGRAMS +=
