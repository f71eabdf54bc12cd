"""Compiled functions."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from apkjury.progress import log

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile on first call, keep the result on disk, and run without the GIL.

    Numba's cache notices a change to the function's own file only. After editing a function that
    another file calls, delete the `__pycache__` folder beside the caller.
    """
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


class _Announcer(event.Listener):  # type: ignore[misc]
    """Explains the pause, which comes only when the cache holds no compiled code yet."""

    announced = False

    def on_start(self, compilation: Any) -> None:
        ours = compilation.data["dispatcher"].py_func.__module__.startswith("apkjury.")
        if ours and not self.announced:
            self.announced = True
            log.info("Compiling for this processor. This happens once and takes some seconds.")

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
