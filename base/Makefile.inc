# SPDX-License-Identifier: BSD-3-Clause
# Headers only, so a new one needs no entry.
EXTRA_DIST += $(srcdir)/base/*.h
