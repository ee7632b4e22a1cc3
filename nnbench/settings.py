"""The run options that a worker needs."""

import pkgutil
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from nnbench.paths import PACKAGE
from nnbench.plugin import Engine

OWN_KERNELS = "opencl", "numba"  # the default implementations; the other built-in ones are peers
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


class Impl(NamedTuple):
    name: str  # as typed, and as the records have it
    source: str  # a name that nnbench knows, or a path as typed
    asked_for: bool = True  # if not, it may be missing on this machine
    path: str = ""  # where the worker finds its file
    version: int = 0  # of that file

    @property
    def location(self) -> str:
        return self.path or self.source

    @property
    def uses_opencl(self) -> bool:
        return self.source == "opencl" or self.source.lower().endswith(".cl")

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
    device_kinds: frozenset[str] = frozenset()  # on which the implementations run
    gpu_lock: str = ""  # the file through which several workers share a GPU in mode P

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
        return [word for field, word in shown.items() if getattr(self, field) != getattr(Settings, field)]
