"""Compiling functions with Numba, and keeping the machine code on disk."""

import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, NullCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from apkjury.errors import UserError
from apkjury.files import write_bytes
from apkjury.progress import log

Function = TypeVar("Function", bound=Callable[..., Any])

_CHECKSUM_BYTES = 32


def compiled(function: Function) -> Function:
    """Compile on first call, keep the result on disk if possible, and run without the GIL."""
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    try:
        dispatcher._cache = _CheckedCache(function)
    except RuntimeError:  # Numba found no folder that it can write to.
        dispatcher._cache = _NoCache()
    return cast(Function, dispatcher)


class _CheckedCache(FunctionCache):  # type: ignore[misc]
    """A cache that is never stale and never stops a run.

    Numba's own notices changes to the function's file only, though the machine code also holds
    the functions that it calls. It also hands damaged files to LLVM, which aborts the process.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba's own `context.refresh()` takes 0.3 s to import what only compiling needs.
        rtsys.initialize(context)
        with suppress(OSError):
            content = self._file(signature, context.codegen()).read_bytes()
            checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if checksum == self._checksum(code):
                return self._impl.rebuild(context, pickle.loads(code))
        _announce_compiling()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if self._impl.check_cachable(result):
            code = dumps(self._impl.reduce(result))
            with suppress(UserError):  # On a full disk, the next run compiles again.
                write_bytes(self._file(signature, result.codegen), self._checksum(code) + code)

    def _file(self, signature: Any, codegen: Any) -> Path:
        target = repr((signature, codegen.magic_tuple())).encode()
        name = f"{self._impl.filename_base}.{hashlib.sha256(target).hexdigest()[:16]}.nbc"
        return Path(self.cache_path, name)

    def _checksum(self, code: bytes) -> bytes:
        """Of the machine code and its sources, so it fails if either has changed."""
        return hashlib.sha256(_source_digest(self._py_func.__module__) + code).digest()


class _NoCache(NullCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: Any) -> None:
        _announce_compiling()


@cache
def _source_digest(name: str) -> bytes:
    """Of a module, its constants, and the modules whose compiled functions it imports."""
    module = sys.modules[name]
    digest = hashlib.sha256(numba.__version__.encode() + Path(inspect.getfile(module)).read_bytes())
    for value in vars(module).values():
        if isinstance(value, int | float):
            digest.update(repr(value).encode())
        elif isinstance(value, ModuleType) or type(value).__module__.startswith("numba."):
            home = value.__name__ if isinstance(value, ModuleType) else value.__module__
            if home != name and home.startswith("apkjury."):
                digest.update(_source_digest(home))
    return digest.digest()


@cache
def _announce_compiling() -> None:
    log.info("Compiling for this processor. This takes some seconds, and usually happens once.")
