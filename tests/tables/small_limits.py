"""Lowers the limits above which tables go to disk, so that tiny tables do."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch


@contextmanager
def small_limits(cells=4000, names=100):
    limits = {
        "disk.matrix.MOST_CELLS_IN_MEMORY": cells,
        "disk.matrix.BLOCK_CELLS": cells,
        "models.trainer.BLOCK_CELLS": cells,
        "scanning.tabulating.BLOCK_CELLS": cells,
        "tables.stored.BLOCK_CELLS": cells,
        "disk.records.MOST_IN_MEMORY": names,
        "disk.records.CHUNK": max(1, names // 3),
        "scanning.extract.FILES_AT_ONCE": names,
        "scanning.journal.MOST_NAMES_HELD": names,
        "tables.align.NAMES_AT_ONCE": names,
        "tables.stored.MOST_NAMES_IN_METADATA": names,
    }
    with ExitStack() as stack:
        patches = [patch(f"apkjury.{name}", limit) for name, limit in limits.items()]
        for each in patches:  # Import first, or a module would copy a lowered limit for good.
            each.getter()
        for each in patches:
            stack.enter_context(each)
        yield
