# SPDX-License-Identifier: BSD-3-Clause
# flake8: noqa: F403, F405
# mypy: ignore-errors
"""Copy to packages/uct-mlx4/ in a Spack repository, and install from the tarball's folder."""

import os

from spack.package import *
from spack.util.environment import EnvironmentModifications


class UctMlx4(AutotoolsPackage):
    """Native UCX transports for Mellanox ConnectX-3 adapters."""

    url = f"file://{os.getcwd()}/uct-mlx4-0.2.0.tar.gz"
    manual_download = True
    license("BSD-3-Clause")

    version("0.2.0")  # 'spack checksum' gives the sha256 of your tarball

    variant("emulator", default=False, description="Also install the emulator mlx4sim")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("pkgconfig", type="build")
    depends_on("nlohmann-json@3.9:", type="build")
    depends_on("ucx@1.13:1.23 +verbs")
    depends_on("rdma-core@28:")
    conflicts("%gcc@:11", msg="uct-mlx4 needs C++20")

    def configure_args(self) -> list[str]:
        return [f"--with-ucx={self.spec['ucx'].prefix}",
                f"--with-verbs={self.spec['rdma-core'].prefix}",
                *self.enable_or_disable("emulator")]

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        env.extend(EnvironmentModifications.from_sourcing_file(
            join_path(self.prefix.share, "uct-mlx4", "env.sh")))
