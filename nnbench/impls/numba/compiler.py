"""Compiles a kernel for one type of arguments, through a cache on disk."""

import hashlib
import pickle
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from llvmlite.binding import get_host_cpu_name
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.core.serialize import dumps

from nnbench.impls.numba.simd.host import FEATURES
from nnbench.impls.numba.simd.tracing import ArgsType
from nnbench.paths import cache_folder

Kernel = Callable[[Any, int, int], None]
# Kernels raise no exceptions, not even for a division by zero, and allocate nothing, so they need no runtime.
OPTIONS = {"error_model": "numpy", "_nrt": False}

# Marks Numba code that kernels call, and inlines it.
subroutine = numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)


def short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


@cache
def compiled_folder() -> Path:
    """The folder is named for all that the compiled code depends on.

    Numba's cache misses edits in other files. It also numbers the entries of a function as they come, so two kinds
    of CPU that share a home folder could write the same file at once, and one would then load the other's code.
    """
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    target = f"{numba.__version__} {numba.config.CPU_NAME or get_host_cpu_name()} {sorted(FEATURES)}"
    return cache_folder() / "numba" / short_hash(sources + target.encode())


class CheckedCacheFile:
    """Wraps Numba's cache file, and keeps a checksum with each entry, since damaged machine code would still load."""

    def __init__(self, file: Any) -> None:
        self.file = file

    def save(self, key: Any, entry: Any) -> None:
        content = dumps(entry)
        self.file.save(key, (zlib.crc32(content), content))

    def load(self, key: Any) -> Any:
        """Returns None for a miss, after which Numba compiles the kernel and replaces the entry."""
        checksum, content = self.file.load(key) or (None, b"")
        return pickle.loads(content) if zlib.crc32(content) == checksum else None


class QuickCache(FunctionCache):
    """Loads an entry without first importing all that Numba can compile, which takes a seventh of a second."""

    def __init__(self, function: Kernel) -> None:
        super().__init__(function)
        self._cache_file: Any = CheckedCacheFile(self._cache_file)

    def load_overload(self, signature: Any, context: Any) -> Any:
        return self._load_overload(signature, context)


@contextmanager
def numba_config(**settings: object) -> Iterator[None]:
    """Change Numba's global settings only for a while, since other code in this process may use Numba too."""
    before = {name: getattr(numba.config, name) for name in settings}
    vars(numba.config).update(settings)
    try:
        yield
    finally:
        vars(numba.config).update(before)


def compile_cfunc(function: Kernel, args_type: ArgsType, cached: bool) -> Any:
    cfunc: Any = CFunc(function, ((args_type, numba.int64, numba.int64), numba.void), {}, OPTIONS)
    if cached:
        cfunc._cache = QuickCache(function)
    cfunc.compile()
    return cfunc


@cache
def compiled(kernel: Kernel, args_type: ArgsType) -> Any:
    """Return Numba's CFunc, whose `address` is that of the machine code."""
    # With a name of its own, each specialisation has its own cache files, so two processes can write without harm.
    specialisation = FunctionType(kernel.__code__, kernel.__globals__)
    specialisation.__qualname__ = f"{kernel.__name__}_{short_hash(args_type.name.encode())}"
    # The vectors are explicit, so LLVM's loop vectoriser would only cost compile time.
    with numba_config(CACHE_DIR=str(compiled_folder()), LOOP_VECTORIZE=0):
        with suppress(Exception):  # a cache that is damaged or cannot be written only costs time
            compiled_folder().mkdir(parents=True, exist_ok=True)
            return compile_cfunc(specialisation, args_type, cached=True)
        for path in compiled_folder().glob(f"*/*{specialisation.__qualname__}*"):
            with suppress(OSError):
                path.unlink()
        return compile_cfunc(specialisation, args_type, cached=False)
