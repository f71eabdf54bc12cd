"""How much of the machine a run may use."""

import os


def available_cores() -> int:
    """The cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def spare_blas_threads() -> None:
    """For a command, before it imports NumPy: idle BLAS threads spin, and these need none."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
