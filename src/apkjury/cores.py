"""How much of the machine a run may use."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")

owns_process = False
"""True in the `apkjury` command, and False inside a user's own program."""


def available_cores() -> int:
    """The cores that this process may use, within any CPU quota of its container or service."""
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = cgroup_limits("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], "cpu.max")
    return min([visible or 1, *(math.ceil(each[0] / each[1]) for each in quotas if len(each) == 2)])


def cgroup_limits(controller: str, version_1: list[str], version_2: str) -> list[list[int]]:
    """The numbers in these files, for each control group that holds this process and has a limit.

    joblib can tell this too, but importing it would double the time of a small scan.
    """
    limits = []
    for line in _read(OWN_CGROUPS).splitlines():
        _, controllers, own = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        for group in (Path(own), *Path(own).parents):
            folder = CGROUPS / controllers / group.relative_to("/")
            names = version_1 if controllers else [version_2]
            numbers = [word for name in names for word in _read(folder / name).split()]
            if numbers and all(map(str.isdecimal, numbers)):
                limits.append(list(map(int, numbers)))
    return limits


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def one_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """The same items. Another thread makes the next one while the caller uses the last."""
    from concurrent.futures import ThreadPoolExecutor  # not for `--help`

    with ThreadPoolExecutor(1) as background:
        coming = background.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = background.submit(next, items, None)
            yield item


def spare_blas_threads() -> None:
    """For a command, before it imports NumPy: idle BLAS threads spin, and these need none."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
