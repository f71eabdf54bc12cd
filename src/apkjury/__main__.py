"""The `apkjury` process."""

import gc
import io
import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import LazyLoader


class _LazyTools:
    """SciPy touches all of NumPy as it loads. These parts take half its time, and go unused."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, _: object = None, /) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in ("numpy.f2py", "numpy.testing") else None
        if spec and spec.loader:
            spec.loader = LazyLoader(spec.loader)
        return spec


def run() -> None:
    # Most objects come from imports and never die. Searching them for cycles, as they load and
    # again at exit, would take a tenth of a small run.
    gc.set_threshold(100_000)
    from apkjury import cores
    from apkjury.cli.main import main
    from apkjury.cli.output import say
    from apkjury.memory import supervise_if_capped

    supervise_if_capped()
    sys.meta_path.insert(0, _LazyTools())
    cores.owns_process = True
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names beyond its encoding
    # A library's warning can quote a file's name or content, which `say` makes safe to print.
    warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
    try:
        main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    run()
