"""How much CPU time and memory the processes of a benchmark have used."""

import re
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.rig import Rig, Running

SERVERS = {"postgres": "postgresql", "beam.smp": "rabbitmq"}
QUIET_CORES, LOOK_SECONDS = 0.2, 0.2
MB = 1024 * 1024


def _with_descendants(process: psutil.Process) -> float:
    used = 0.0
    for each in [process, *process.children(recursive=True)]:
        with suppress(psutil.Error):  # The time of a process that has just ended passes to its parent.
            used += sum(each.cpu_times()[:4])
    return used


def cpu_in_all() -> float:
    return sum(_with_descendants(child) for child in psutil.Process().children())


def cpu_by_part(rig: Rig, servers: tuple[str, ...]) -> dict[str, float]:
    """Seconds used by the rig's own processes, and by the named shared servers."""
    parts = {running.child.pid: running.part for running in rig.running}
    parts_of_servers = {program: part for program, part in SERVERS.items() if part in servers}
    used = defaultdict[str, float](float)
    for child in psutil.Process().children():
        if part := parts.get(child.pid) or parts_of_servers.get(child.name()):
            used[part] += _with_descendants(child)
    return used


def peak_mb(process: Running) -> int:
    """The most that it has had in memory. Where the kernel does not keep that figure, what it has now."""
    if (status := Path(f"/proc/{process.child.pid}/status")).exists():
        return int(re.findall(r"VmHWM:\s+(\d+) kB", status.read_text())[0]) * 1024 // MB
    return psutil.Process(process.child.pid).memory_info().rss // MB


def wait_for_quiet(seconds: float) -> None:
    """Let a compaction or a vacuum end, so that the next contestant does not pay for it."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        before = cpu_in_all()
        time.sleep(LOOK_SECONDS)
        if cpu_in_all() - before < QUIET_CORES * LOOK_SECONDS:
            return
