# SPDX-License-Identifier: BSD-3-Clause
"""What uct-mlx4-compare and run-osu share: their set-up, running a job, and printing a table.

These scripts keep to Python 3.6, which is that of Enterprise Linux 8.
"""

import argparse
import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Callable, Mapping, NamedTuple, Optional, Sequence

GRACE_SECONDS = 10
TIMED_OUT, CANNOT_RUN = 124, 127  # the statuses that timeout(1) gives


class Outcome(NamedTuple):
    status: int  # as a shell gives it: 128 and the signal's number if a signal ended the job
    stdout: str
    stderr: str
    seconds: float


def positive_number(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"needs a positive whole number, not '{text}'")
    return int(text)


def new_parser(description: str, usage: Optional[str] = None) -> argparse.ArgumentParser:
    """A parser that knows --version. The build writes the release beside this file."""
    file = Path(__file__).with_name("release.txt")
    release = file.read_text().strip() if file.exists() else "(not built yet)"
    parser = argparse.ArgumentParser(description=description, usage=usage)
    parser.add_argument("--version", action="version", version=f"uct-mlx4 {release}")
    return parser


def require(parser: argparse.ArgumentParser, *tools: str) -> None:
    """Ends the program unless the plug-in is set up and the tools can be run."""
    if "libuct_mlx4" not in os.environ.get("LD_PRELOAD", ""):
        parser.error("the plug-in is not set up: source share/uct-mlx4/env.sh, or load the module")
    for tool in tools:
        if shutil.which(tool) is None:
            parser.error(f"{tool} is not on PATH, or is not executable" +
                         ": install the package uct-mlx4-emulator" * (tool == "mlx4sim"))


def quoted(command: Sequence[str]) -> str:
    return " ".join(map(shlex.quote, command))


def _end(job: subprocess.Popen) -> None:
    """Gives a launcher the time to end its ranks on other hosts."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(job.pid, signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            job.wait(GRACE_SECONDS)
        os.killpg(job.pid, signal.SIGKILL)


def run_job(command: Sequence[str], timeout: Optional[int],
            settings: Optional[Mapping[str, str]] = None,
            stdin: int = subprocess.DEVNULL) -> Outcome:
    """Runs `command` with `settings` added to the environment, and times it."""
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        start = time.monotonic()
        try:
            job = subprocess.Popen(command, stdin=stdin, stdout=out, stderr=err,
                                   env={**os.environ, **(settings or {})}, start_new_session=True)
        except OSError as error:
            return Outcome(CANNOT_RUN, "", f"cannot run {command[0]}: {error.strerror}\n", 0)
        # A wait with a time-out polls, which would add up to 50 ms to the job's time.
        limit = threading.Timer(timeout or threading.TIMEOUT_MAX, _end, [job])
        limit.start()
        try:
            status = job.wait()
        except KeyboardInterrupt:
            _end(job)
            raise
        finally:
            limit.cancel()
        seconds = time.monotonic() - start
        if timeout and seconds >= timeout:
            status = TIMED_OUT
        out.seek(0)
        err.seek(0)
        return Outcome(status if status >= 0 else 128 - status, out.read().decode(errors="replace"),
                       err.read().decode(errors="replace"), seconds)


def print_table(columns: Mapping[str, Mapping[str, str]], missing: str = "") -> None:
    """Sets the columns side by side, with a row for each key that any of them has."""
    keys = list(dict.fromkeys(key for cells in columns.values() for key in cells))
    width = max(map(len, keys), default=0)
    print(" " * width + "".join(f"{name:>14}" for name in columns))
    for key in keys:
        row = "".join(f"{cells.get(key, missing):>14}" for cells in columns.values())
        print(f"{key:>{width}}{row}".rstrip(), flush=True)


def run_main(main: Callable[[], int]) -> None:
    """The job has a session of its own, so a signal to this program must be passed on to it."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except OSError as error:
        sys.exit(f"{Path(sys.argv[0]).name}: {error}")
