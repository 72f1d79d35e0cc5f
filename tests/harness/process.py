# SPDX-License-Identifier: BSD-3-Clause
"""Runs a command within a time limit, by itself or on mlx4sim."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Mapping, Optional, Sequence

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("MLX4_BUILD_DIR", SOURCE / "build")).resolve()
MLX4SIM = BUILD / "mlx4sim"

[VERSION] = re.findall(r"AC_INIT\(\[uct-mlx4\], \[(.*)\]\)", (SOURCE / "configure.ac").read_text())

DEFAULT_TIMEOUT = 120.0
GRACE_SECONDS = 3.0
REPORTED_CHARACTERS = 8000

Command = Sequence[object]
Environment = Optional[Mapping[str, object]]


@dataclass
class Result:
    """What a command did. `stats` is mlx4sim's JSON, if it ran there."""

    command: str
    returncode: int
    stdout: str
    stderr: str
    timed_out: bool
    stats: dict[str, Any] = field(default_factory=dict)

    @property
    def output(self) -> str:
        return self.stdout + self.stderr

    @property
    def total(self) -> dict[str, int]:
        """The adapter's counters, summed over the nodes."""
        return self.stats["total"]

    @property
    def ending(self) -> str:
        return "timed out" if self.timed_out else f"exit status {self.returncode}"

    def __str__(self) -> str:
        tails = (text[-REPORTED_CHARACTERS:] for text in (self.stdout, self.stderr))
        return f"{self.ending}: {self.command}\n" + "".join(tails)

    def check(self) -> "Result":
        if self.timed_out or self.returncode != 0:
            raise AssertionError(str(self))
        return self


def _kill_session(session: int) -> None:
    """Ends all that a command left behind. MPI ranks leave its process group, not its session."""
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if os.getsid(int(entry)) == session:
                os.kill(int(entry), signal.SIGKILL)


_running: set[subprocess.Popen] = set()


def end_commands_on_interrupt() -> None:
    """Commands have sessions of their own, where Ctrl-C and a CI's SIGTERM do not reach them."""
    def interrupt(*_: object) -> None:
        for process in list(_running):
            process.terminate()
        raise KeyboardInterrupt
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)


def _wait(process: subprocess.Popen, timeout: float) -> bool:
    """Returns whether the process ended in time. Either way, none of it is left."""
    _running.add(process)
    try:
        process.wait(timeout)
        return True
    except subprocess.TimeoutExpired:
        return False
    finally:
        process.terminate()  # lets mlx4sim write its statistics and remove its fabric
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
        _kill_session(process.pid)
        process.wait()
        _running.discard(process)


def run(command: Command, *, env: Environment = None, timeout: float = DEFAULT_TIMEOUT,
        check: bool = True, cwd: Optional[Path] = None) -> Result:
    """Runs `command` with `env` added to an environment that has no UCX or MPI settings.

    A time-out or a failure raises AssertionError, unless `check` is false.
    """
    words = [str(word) for word in command]
    added = {name: str(value) for name, value in (env or {}).items()}
    inherited = {name: value for name, value in os.environ.items()
                 if not name.startswith(("UCX_", "OMPI_MCA_", "MLX4SIM_"))}
    with tempfile.TemporaryFile("w+", errors="replace") as out, \
            tempfile.TemporaryFile("w+", errors="replace") as err:
        process = subprocess.Popen(words, env=inherited | added, cwd=cwd, stdout=out, stderr=err,
                                   stdin=subprocess.DEVNULL, start_new_session=True)
        in_time = _wait(process, timeout)
        out.seek(0)
        err.seek(0)
        shown = [f"{name}={shlex.quote(value)}" for name, value in added.items()]
        result = Result(" ".join(shown + [shlex.join(words)]), process.returncode, out.read(),
                        err.read(), not in_time)
    return result.check() if check else result


def sim_settings(assignments: str) -> list[str]:
    """mlx4sim's options for settings such as "port1=eth vlans=100"."""
    return [word for assignment in assignments.split() for word in ("--set", assignment)]


def run_sim(command: Command, *, sim: Command = (), verb: str = "run", check: bool = True,
            **options: Any) -> Result:
    """Like run(), under `mlx4sim run` or `vm` with the options `sim`; fills in `stats`."""
    with tempfile.TemporaryDirectory() as folder:
        stats = Path(folder) / "stats.json"
        result = run([MLX4SIM, verb, "--stats", stats, *sim, "--", *command], check=False,
                     **options)
        if stats.exists() and stats.stat().st_size > 0:
            result.stats = json.loads(stats.read_text())
    result.command = result.command.replace(f" --stats {stats}", "")
    return result.check() if check else result
