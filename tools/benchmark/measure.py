"""Runs a command and says what it cost."""

import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

Command = Sequence[str | Path]


class Cost(NamedTuple):
    seconds: float
    mebibytes: float
    failure: str
    """Empty if the command succeeded."""


@dataclass(frozen=True)
class Stopwatch:
    cpu_time: bool

    def once(self, command: Command, limit: float = 600) -> Cost:
        with tempfile.TemporaryFile() as errors:
            start = time.perf_counter()
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
            timer = threading.Timer(limit, process.kill)
            timer.start()
            _, status, usage = os.wait4(process.pid, 0)
            elapsed = time.perf_counter() - start
            timer.cancel()
            process.returncode = os.waitstatus_to_exitcode(status)
            errors.seek(0)
            said = errors.readline().decode(errors="replace").strip()
        failure = f"over {limit:g} s" if elapsed >= limit else (said or "failed") if status else ""
        return Cost(usage.ru_utime + usage.ru_stime if self.cpu_time else elapsed, usage.ru_maxrss / 1024, failure)

    def best(self, command: Command, runs: int, limit: float = 600) -> Cost:
        """The quickest of several runs; one that fails or is slow enough to speak for itself is not repeated."""
        costs = [self.once(command, limit)]
        while len(costs) < runs and not costs[-1].failure and costs[-1].seconds < 8:
            costs.append(self.once(command, limit))
        return min(costs)
