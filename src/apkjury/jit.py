"""Compiled functions."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile on first call, keep the result on disk, and run without the GIL.

    Numba's cache notices a change to the function's own file only. After editing a function that
    another file calls, delete the `__pycache__` folder beside the caller.
    """
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))
