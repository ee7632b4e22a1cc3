"""One direction of one layer's weights, packed for the kernels."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nnbench.drivers.lstm.problem import Lstm
from nnbench.impls.numba.kernel import Step, bind, table
from nnbench.impls.numba.lstm.buffers import BLOCK, advanced, allocate, strides_of
from nnbench.impls.numba.lstm.packing import Packing, pack
from nnbench.impls.numba.lstm.tiles import Engine
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.values import Pointer
from nnbench.impls.numba.threads import task_count
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.layout import round_up


class Matrix(NamedTuple):
    engine: Engine
    data: Pointer
    start: int  # the operand's first column
    depth: int
    blocks: range
    whole_bytes: int  # of the weights that it is a part of


def padded_width(width: int, engine: Engine) -> int:
    """Of one part of an operand's row."""
    return round_up(width, max(engine.stride, LANES))


class Columns(NamedTuple):
    """How the rows of given weights become the columns of whole blocks."""

    places: Array  # for each row its column
    rows: Pointer  # for each column its row, or -1 where it is padding
    blocks: int

    @classmethod
    def at(cls, places: Array) -> "Columns":
        blocks = int(places.max()) // BLOCK + 1
        rows = np.full(blocks * BLOCK, -1)
        rows[places] = np.arange(len(places))
        return cls(places, table(rows), blocks)


@lru_cache(maxsize=64)
def gate_columns(cells: int, gates: str) -> Columns:
    blocks, lanes = np.divmod(np.arange(cells), LANES)
    return Columns.at(np.concatenate([blocks * BLOCK + "ifzo".index(gate) * LANES + lanes for gate in gates]))


@lru_cache(maxsize=64)
def plain_columns(count: int) -> Columns:
    return Columns.at(np.arange(count))


class Weights:
    """A block has the gates i, f, z and o of one vector of cells. For --part=gemm the columns stay as they are.

    The matrices are empty until the kernels in `packing` have run.
    """

    def __init__(self, problem: Lstm, given: Arrays, packing: list[Step]) -> None:
        self.problem, self.given, self.packing = problem, given, packing
        self.matrices: dict[tuple[object, ...], Matrix] = {}

    def columns(self, name: str) -> Columns:
        p = self.problem
        if name in ("proj", "projb"):
            return plain_columns(p.dic)
        if p.part == "gemm":
            return plain_columns(4 * p.dhc)
        return gate_columns(p.dhc, "ifo" if name == "peep" else p.gates)

    def vector(self, name: str) -> Pointer:
        """Zeros, if the problem lacks it."""
        columns = self.columns(name)
        vector = allocate(columns.blocks * BLOCK)
        if name in self.given:
            vector.code.view(np.float32)[columns.places] = self.given[name].ravel()
        return vector

    def matrix(self, engine: Engine, *names: str, blocks: range | None = None, terms: range | None = None) -> Matrix:
        """Those of `names` one after another along the sums; or some blocks, and some terms of their sums."""
        if (key := (engine, names, blocks, terms)) not in self.matrices:
            self.matrices[key] = self.packed(*key)
        return self.matrices[key]

    def packed(self, engine: Engine, names: tuple[str, ...], blocks: range | None, terms: range | None) -> Matrix:
        columns, wholes = self.columns(names[0] if names else "r"), [self.given[name] for name in names]
        blocks, parts, end = blocks or range(columns.blocks), [], 0
        for whole in wholes:
            values, start = whole.reshape(-1, whole.shape[-1]), padded_width(end, engine)
            values = values[:, terms.start : terms.stop] if terms else values
            parts.append((values, start))
            end = start + values.shape[1]
        depth, panels = round_up(end, engine.stride), len(blocks) * BLOCK // engine.columns
        data = allocate(len(blocks) * BLOCK * depth * engine.pieces, engine.weights)
        rows, tasks = advanced(columns.rows, blocks.start * BLOCK), task_count(data.code.nbytes, panels)
        for values, start in parts:
            row_stride, depth_stride = strides_of(values)
            source = Pointer(values, self.problem.dt), row_stride, depth_stride, rows, values.shape[1]
            plan = Packing(*source, engine.operand, data, engine.columns, panels, depth, start, tasks)
            self.packing.append(bind(pack, plan, tasks))
        whole_bytes = sum(whole.size for whole in wholes) * engine.weight_bytes
        return Matrix(engine, data, terms.start if terms else 0, depth, blocks, whole_bytes)
