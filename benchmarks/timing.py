"""Timing whole processes."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

AGENT = [sys.executable, "-m", "robust_agent"]


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:6.2f} s {self.cpu_seconds:6.2f} CPU s {self.megabytes:6.0f} MB"


def run(folder: Path, *command: object) -> Cost:
    started = time.perf_counter()
    with tempfile.TemporaryFile() as errors:
        # Through a small process: a child's peak memory starts at its parent's.
        timed = ["/usr/bin/time", "-f", "%U %S %M", *map(str, command)]
        status = subprocess.run(timed, cwd=folder, stdout=subprocess.DEVNULL, stderr=errors).returncode
        seconds = time.perf_counter() - started
        errors.seek(0)
        said = errors.read().decode()
    if status:
        sys.exit(f"{command} failed:\n{said}")
    user, system, kilobytes = map(float, said.splitlines()[-1].split())
    return Cost(seconds, user + system, kilobytes / 1024)


def median(costs: list[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def peak_megabytes(pid: int) -> float:
    """The most that a running process has had resident. Linux only."""
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def process_usage(pid: int) -> tuple[float, float]:
    """A running process's CPU seconds so far, and its resident megabytes now. Linux only."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    cpu = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return cpu, int(fields[21]) * os.sysconf("SC_PAGE_SIZE") / 2**20
