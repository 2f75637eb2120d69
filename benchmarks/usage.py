"""How much CPU time and memory the processes of a benchmark have used."""

import os
import re
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.rig import Rig, Running

SERVERS = {"postgres": "postgresql", "beam.smp": "rabbitmq"}
OTHERS = "others"
QUIET_CORES, LOOK_SECONDS = 0.2, 0.2
MB = 1024 * 1024


def _children() -> dict[psutil.Process, float]:
    """Each child of this process, and the CPU seconds that it and its descendants have used."""
    parents, own = dict[int, int](), dict[psutil.Process, float]()
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):  # The time of a process that has just ended passes to its parent.
            parents[process.pid], own[process] = process.ppid(), sum(process.cpu_times()[:4])
    used = defaultdict[int, float](float)
    for process, seconds in own.items():
        pid = process.pid
        while parents[pid] in parents:
            pid = parents[pid]
        used[pid] += seconds
    return {process: used[process.pid] for process in own if parents[process.pid] == os.getpid()}


def cpu_by_part(rig: Rig, servers: tuple[str, ...]) -> defaultdict[str, float]:
    """Seconds used by the rig's own processes, by the named shared servers, and by all `OTHERS`."""
    parts = {running.child.pid: running.part for running in rig.running}
    parts_of_servers = {program: part for program, part in SERVERS.items() if part in servers}
    used = defaultdict[str, float](float)
    for child, seconds in _children().items():
        used[parts.get(child.pid) or parts_of_servers.get(child.name(), OTHERS)] += seconds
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
        before = sum(_children().values())
        time.sleep(LOOK_SECONDS)
        if sum(_children().values()) - before < QUIET_CORES * LOOK_SECONDS:
            return
