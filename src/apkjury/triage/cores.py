"""Leaving the cores to the reader processes."""

import os


def spare_blas_threads() -> None:
    """For a command, before it imports NumPy: idle BLAS threads spin, and these need none."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
