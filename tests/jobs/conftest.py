# SPDX-License-Identifier: BSD-3-Clause
"""These suites need the transports."""

from harness import SOURCE

collect_ignore_glob = [] if (SOURCE / "uct_mlx4/component.h").exists() else ["*"]
