# SPDX-License-Identifier: BSD-3-Clause
"""Measures host cost beside the stock transports: see docs/dev/method.md."""
