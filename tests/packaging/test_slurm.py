# SPDX-License-Identifier: BSD-3-Clause
"""The job script and the doctor, on a Slurm of one node that has no network but loopback."""

import pytest
from harness import run
from harness.installing import require_namespaces
from harness.jobs import RC, assert_quiet
from harness.stack import MPI_ENVIRONMENT

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
AuthType=auth/none
CredType=cred/none
SlurmUser=root
StateSaveLocation={home}
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
SlurmctldLogFile={home}/slurmctld.log
SlurmdLogFile={home}/slurmd.log
TmpFS={home}
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
NodeName=n0 NodeHostname={host} NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=n0 Default=YES
"""

# Slurm resolves no name unless the host has an address other than 127.0.0.1.
WITH_SLURM = """
ip link set lo up && ip address add 127.0.0.2/8 dev lo || exit
slurmctld -D >/dev/null 2>&1 & daemons=$!
slurmd -D -N n0 >/dev/null 2>&1 & daemons="$daemons $!"
trap 'kill $daemons; wait' EXIT
until [ "$(sinfo -h -o %T 2>/dev/null)" = idle ]; do kill -0 $daemons || exit; sleep 0.2; done
. /usr/share/modules/init/bash && module use "$1/modulefiles" "$PWD/modules" && eval "$2"
"""


@pytest.fixture
def on_slurm(tmp_path, from_tarball):
    require_namespaces()
    host = run(["hostname", "-s"]).stdout.strip()
    (tmp_path / "slurm.conf").write_text(CONFIGURATION.format(host=host, home=tmp_path))
    (tmp_path / "modules").mkdir()
    (tmp_path / "modules/openmpi").write_text("#%Module1.0\n")  # Debian's needs no module
    env = {**MPI_ENVIRONMENT, "SLURM_CONF": tmp_path / "slurm.conf", "UCX_TLS": RC.tls,
           "PATH": "/usr/bin:/usr/sbin", "MLX4SIM": from_tarball.parents[1] / "bin/mlx4sim"}
    return lambda commands: run(
        ["unshare", "--net", "bash", "-c", WITH_SLURM, "bash", from_tarball, commands],
        cwd=tmp_path, env=env)


# Debian's Open MPI speaks only PMIx, and its MPICH only PMI.
@pytest.mark.full
@pytest.mark.parametrize("mpi, compiler", [("pmix", "mpicc.openmpi"), ("pmi2", "mpicc.mpich")])
def test_job_script_runs_over_the_plug_in(on_slurm, mpi, compiler):
    result = on_slurm(f"""
        {compiler} "$1/examples/mpi_ring.c" -o mpi_ring &&
        sed s/--mpi=pmix/--mpi={mpi}/ "$1/examples/job.slurm" >job.slurm &&
        UCX_MLX4_REPORT=reports MPIR_CVAR_NOLOCAL=1 $MLX4SIM run -- \\
            sbatch --wait --nodes=1 --ntasks-per-node=4 --output=job.out job.slurm
        status=$?; cat job.out; [ $status = 0 ] &&
        module load uct-mlx4 && uct-mlx4-doctor --summarize reports""")
    assert_quiet(result)
    assert "0 bytes wrong" in result.stdout and "4 processes on 1 host" in result.stdout
    assert "rc_mlx4/mlx4_0:1: sent" in result.stdout


@pytest.mark.full
def test_fabric_is_tested_under_srun(on_slurm):
    result = on_slurm("module load uct-mlx4 && mlx4sim run --set node2.mtu=2048 -- "
                      "srun --ntasks=4 uct-mlx4-doctor --fabric meeting")
    assert "6 of 6 links" in result.stdout and "n0[2]      mlx4_0:1 has MTU 2048" in result.stdout
