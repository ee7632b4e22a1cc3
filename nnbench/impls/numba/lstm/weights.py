"""One direction of one layer's weights, packed for the kernels."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnbench.drivers.lstm.problem import Lstm
from nnbench.impls.numba.lstm.buffers import BLOCK, holding
from nnbench.impls.numba.lstm.tiles import Engine, pack
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.values import Pointer
from nnbench.tensors.arrays import DTYPES, Array
from nnbench.tensors.layout import round_up
from nnbench.tensors.tensor import Tensors


class Matrix(NamedTuple):
    engine: Engine
    data: Pointer
    depth: int
    blocks: int


def padded_width(width: int, engine: Engine) -> int:
    """Of one part of an operand's row."""
    return round_up(width, max(engine.stride, LANES))


class Weights:
    """A block has the gates i, f, z and o of one vector of cells. For --part=gemm the columns stay as they are."""

    def __init__(self, problem: Lstm, tensors: Tensors, layer: int, direction: int) -> None:
        self.problem = problem
        names = (name for name in ("w", "r", "b", "peep", "ln", "proj", "projb") if f"{name}{layer}" in tensors)
        self.given = {name: tensors[f"{name}{layer}"].by_terms()[direction] for name in names}
        self.matrices: dict[tuple[Engine, tuple[str, ...]], Matrix] = {}

    def columns(self, name: str) -> int:
        p = self.problem
        if name.startswith("proj"):
            return round_up(p.dic, BLOCK)
        return round_up(4 * p.dhc, BLOCK) if p.part == "gemm" else 4 * round_up(p.dhc, LANES)

    def arrange(self, name: str, target: Array) -> None:
        """Into [columns, depth]."""
        p, depth = self.problem, target.shape[1]
        if name.startswith("proj") or p.part == "gemm":
            values = self.given[name].reshape(-1, depth)
            target[: len(values)] = values
            return
        blocks, (whole, rest) = target.reshape(-1, 4, LANES, depth), divmod(p.dhc, LANES)
        for gate, values in zip("ifo" if name == "peep" else p.gates, self.given[name], strict=True):
            place = blocks[:, "ifzo".index(gate)]
            place[:whole] = values[: whole * LANES].reshape(whole, LANES, depth)
            if rest:
                place[whole, :rest] = values[whole * LANES :].reshape(rest, depth)

    def vector(self, name: str) -> Pointer:
        """Zeros, if the problem lacks it."""
        values = np.zeros((self.columns(name), 1), np.float32)
        if name in self.given:
            self.arrange(name, values)
        return holding(values, "f32")

    @cached_property
    def vectors(self) -> dict[str, Pointer]:
        return {name: self.vector(name) for name in ("b", "peep", "ln", "projb")}

    def matrix(self, engine: Engine, *names: str) -> Matrix:
        """Those of `names` one after another along the sums."""
        if (engine, names) not in self.matrices:
            parts, depth = {}, 0
            for name in names:
                start = padded_width(depth, engine)
                depth = start + self.given[name].shape[-1]
                parts[name] = slice(start, depth)
            shape = self.columns(names[0] if names else "r"), round_up(depth, engine.stride)
            values = np.zeros(shape, DTYPES[self.problem.dt])
            for name, part in parts.items():
                self.arrange(name, values[:, part])
            self.matrices[engine, names] = Matrix(engine, pack(engine, values), shape[1], shape[0] // BLOCK)
        return self.matrices[engine, names]
