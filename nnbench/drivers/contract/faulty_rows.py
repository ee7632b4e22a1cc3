"""Ways to read, reduce and store rows that each have one thing wrong."""

import math
from collections.abc import Callable

import numpy as np

from nnbench.drivers.contract.operands import after_post_ops
from nnbench.drivers.contract.problem import Contract
from nnbench.drivers.contract.variants import finish
from nnbench.drivers.faults import Compute, reference
from nnbench.numerics.exact import EXACT, Emulated
from nnbench.numerics.orders import in_blocks, serial
from nnbench.numerics.rounding import rounded, shortened
from nnbench.numerics.sums import terms_of
from nnbench.numerics.value import Value
from nnbench.ref import contract as ref
from nnbench.tensors.arrays import DTYPES, Array, Arrays
from nnbench.tensors.types import TYPES

BLOCK = 32  # elements of a row, in the faults of a reduction in two stages
RowFunction = Callable[[Contract, Array], Array]


def reduced(p: Contract, rows: Array) -> Array:
    """Reduce rows that may have another length than the problem's. A mean still divides by the problem's."""
    if p.alg == "mean":
        return finish(p, totals(p, rows))
    result: Array = ref.reduce_rows(p, Value(EXACT, rows)).held
    return result


def totals(p: Contract, rows: Array) -> Array:
    result: Array = terms_of(rows.astype(np.float64), ref.norm_terms(p)).sum(1)
    return result


def rows_of(p: Contract, inputs: Arrays) -> Array:
    return ref.as_rows(p, inputs["src"]).astype(np.float64)


def from_rows(reduce: RowFunction) -> Compute:
    return lambda p, x: {"dst": after_post_ops(p, reduce(p, rows_of(p, x)).reshape(p.dst_dims), x)}


def reading(edit: RowFunction) -> Compute:
    """Return the right reduction of the wrong elements."""
    return from_rows(lambda p, rows: reduced(p, edit(p, rows)))


def finishing(edit: RowFunction) -> Compute:
    """Return the right reduction, changed before the post-ops."""
    return from_rows(lambda p, rows: edit(p, reduced(p, rows)))


def storing(edit: RowFunction) -> Compute:
    return lambda p, x: {"dst": edit(p, from_rows(reduced)(p, x)["dst"].reshape(-1)).reshape(p.dst_dims)}


def dropping(where: Callable[[int], int | slice]) -> Compute:
    return reading(lambda p, rows: np.delete(rows, where(p.length), 1))


def appending(value: Callable[[Contract], float]) -> Compute:
    return reading(lambda p, rows: np.pad(rows, ((0, 0), (0, 1)), constant_values=value(p)))


def last_row_short(p: Contract, rows: Array) -> Array:
    return np.append(reduced(p, rows[:-1]), reduced(p, rows[-1:, :-1]))


def by_blocks(p: Contract, rows: Array) -> Array:
    """Return the finished result of each block."""
    blocks = np.split(rows, range(BLOCK, p.length, BLOCK), 1)
    return np.stack([block.mean(1) if p.alg == "mean" else reduced(p, block) for block in blocks], 1)


def narrow_block_sums(p: Contract, inputs: Arrays) -> Arrays:
    def order(add: np.ufunc, terms: Array) -> Array:
        block_sums = serial(add, in_blocks(add, terms, BLOCK))
        return serial(add, rounded(block_sums, "f16" if p.sdt == "f32" else p.sdt))

    return reference(p, inputs, Emulated(order))


def narrow_accumulator(p: Contract, inputs: Arrays) -> Arrays:
    def order(add: np.ufunc, terms: Array) -> Array:
        return serial(add, terms.astype(DTYPES[p.sdt])).astype(np.float32)

    return reference(p, inputs, Emulated(order))


def nan_lost(where: slice) -> Compute:
    def edit(p: Contract, rows: Array) -> Array:
        rows[:, where][np.isnan(rows[:, where])] = {"max": -np.inf, "min": np.inf, "prod": 1}.get(p.alg, 0)
        return rows

    return reading(edit)


def first_near_the_greatest(p: Contract, rows: Array) -> Array:
    bits = round(-math.log2(TYPES[p.sdt].unit))
    result: Array = rows[np.arange(len(rows)), shortened(rows, bits - 2).argmax(1)]
    return result
