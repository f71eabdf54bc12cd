"""The `apkjury` process."""

import gc

from apkjury.cli.main import main


def run() -> None:
    # Most objects come from imports and never die. Searching them for cycles, as they load and
    # again at exit, would take a tenth of a small run.
    gc.set_threshold(100_000)
    try:
        main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    run()
