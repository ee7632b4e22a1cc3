"""The run options that a worker needs."""

import pkgutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from nnbench.allowances import Allowances, allow_option, merged
from nnbench.paths import PACKAGE
from nnbench.plugin import Engine

Role = Literal["own", "peer", "plug-in"]
OWN_KERNELS = "opencl", "numba"  # the default implementations; the other built-in ones are peers
PROGRAM_SUFFIXES = (".c", ".cpp", ".cc", ".cxx")  # such a kernel is built into a program
BUILD_VARIABLES = ("CC", "CXX", "CPPFLAGS", "CFLAGS", "CXXFLAGS", "LDFLAGS", "LDLIBS", "CUDAFLAGS")
UNJUDGED_MODES = ("I", "R", "B")  # benchdnn's modes that need no reference
FILLS = {
    "random": "dense and signed; mode P times this one",
    "sharp": "made so that the loss of one element shows",
    "extreme": "saturation, spikes, and sums beyond a 16-bit type",
    "special": "NaN, infinity and conversion ties",
}


@cache
def built_in_names() -> list[str]:
    modules = pkgutil.iter_modules([str(PACKAGE / "impls")])
    return [found.name for found in modules if found.ispkg and not found.name.startswith("_")]


@cache
def installed_plug_ins() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group="nnbench.impls")}


class PrimitiveFile(NamedTuple):
    """A file of --primitive, as it was when the run started."""

    source: str  # its path as typed
    path: str
    text: bytes

    @property
    def word(self) -> str:
        return f"--primitive={self.source}"


class Impl(NamedTuple):
    name: str  # as typed, and as the records have it
    source: str  # a name that nnbench knows, or a path as typed
    asked_for: bool = True  # if not, it may be missing on this machine
    path: str = ""  # where the worker finds its file
    primitives: tuple[PrimitiveFile, ...] = ()  # which that file may name
    # For a file that is compiled. A worker may be kept from an earlier run, which had other values.
    build_variables: tuple[tuple[str, str], ...] = ()
    working_folder: str = ""
    allow: Allowances = ()  # of --allow, for a program, whose guard pages follow them

    @property
    def role(self) -> Role:
        if self.path or self.source not in built_in_names():
            return "plug-in"
        return "own" if self.source in OWN_KERNELS else "peer"

    @property
    def is_stored(self) -> bool:
        """Whether this is --impl=file, whose outputs were computed elsewhere."""
        return self.source == "file" and not self.path

    @property
    def is_program(self) -> bool:
        return self.path.lower().endswith(PROGRAM_SUFFIXES)

    @property
    def folder(self) -> Path:
        """The names of a plug-in's files are relative to this."""
        return Path(self.path).parent if self.path else Path("/")

    @property
    def word(self) -> str:
        return f"--impl={self.source}" if self.name == self.source else f"--impl={self.name}={self.source}"


@dataclass(frozen=True)
class Settings:
    impls: tuple[Impl, ...] = ()
    mode: str = "C"
    engine: Engine = Engine()
    seed: int = 0
    fills: tuple[str, ...] = tuple(FILLS)
    dump: str | None = None
    timeout: float = 60.0
    max_ms_per_prb: float = 500.0
    fix_times_per_prb: int = 0
    cold_cache: str = "none"
    gpu_lock: str = ""  # the file through which several workers share a GPU in mode P
    primitive_paths: tuple[str, ...] = ()
    allow: Allowances = ()  # of --allow
    granted: Allowances = ()  # by the attributes of one problem

    @property
    def plug_in_files(self) -> list[Path]:
        return [Path(path) for path in (*(impl.path for impl in self.impls), *self.primitive_paths) if path]

    def words(self) -> list[str]:
        """The options that a repro line needs, apart from --impl."""
        shown = {
            "mode": f"--mode={self.mode}",
            "engine": f"--engine={self.engine}",
            "seed": f"--seed={self.seed}",
            "fills": f"--fill={','.join(self.fills)}",
            "fix_times_per_prb": f"--fix-times-per-prb={self.fix_times_per_prb}",
            "cold_cache": f"--cold-cache={self.cold_cache}",
        }
        if not self.engine.kind:
            del shown["engine"]
        return [word for field, word in shown.items() if getattr(self, field) != getattr(Settings, field)]

    def allow_words(self, impl: Impl | None) -> list[str]:
        is_own = impl is not None and impl.role == "own"
        return [allow_option(self.allow)] if self.allow and not is_own else []

    def allowances(self, impl: Impl, stated: Allowances = ()) -> Allowances:
        """Add up the run's, the problem's and those that the implementation states. Our own kernels get none."""
        return () if impl.role == "own" else merged([*self.allow, *self.granted, *stated])

    def impl_words(self, impl: Impl) -> list[str]:
        is_launched = impl.is_program and self.engine.launcher
        return [impl.word, f"--launcher={self.engine.launcher}"] if is_launched else [impl.word]
