"""Stores sums in a gradient of any type, or adds them to it. Also the simplest sums: those down a buffer's columns."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from nnbench.impls.numba.kernel import BoundKernel, bind, table
from nnbench.impls.numba.recurrent.buffers import BLOCK
from nnbench.impls.numba.simd.arithmetic import at_most, select, splat
from nnbench.impls.numba.simd.control import branch, for_range, switch
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.memory import load, load_partial, pointer_to, reinterpret, store, store_masked
from nnbench.impls.numba.simd.tracing import stack_array, traced
from nnbench.impls.numba.simd.values import Operand, Pointer, Value
from nnbench.impls.numba.threads import partition
from nnbench.impls.numba.training.matrices import Matrix
from nnbench.impls.numba.training.packing import present_lanes
from nnbench.tensors.layout import ceil_div

RESULT_TYPES = ("f32", "bf16", "f16")  # chosen at run time, so that the micro-kernels are compiled once
SUMMED_VECTORS = 128  # the totals of a column sum that stay in L1


class Result(NamedTuple):
    """A `Matrix` with contiguous columns that gets sums, in traced code. A kernel reads it from `result_words`."""

    data: Pointer  # to bytes
    rows: Pointer
    columns: Pointer
    type: Value  # an index into RESULT_TYPES
    itemsize: Value
    row_bytes: Value
    adds: Value

    def for_its_type(self, body: Callable[[str], None]) -> None:
        switch(self.type, [partial(body, type) for type in RESULT_TYPES])

    def row_start(self, row: Operand) -> Pointer:
        offset: Value = self.rows[row] * self.row_bytes
        return self.data + offset

    def store(self, sums: Pointer, first_row: Operand, rows: Operand, first_column: Operand, width: Operand) -> None:
        """The rows of `sums` lie BLOCK apart."""

        def store_vectors(type: str, offset: Value) -> None:
            columns = self.columns + (first_column + offset)
            count = present_lanes(columns)

            def store_vector(row: Value) -> None:
                target = reinterpret(self.row_start(first_row + row), type) + columns[0]
                value = load(sums + (row * BLOCK + offset), LANES)
                total = branch(self.adds != 0, lambda: value + load_partial(target, count, LANES), lambda: value)
                branch(count == LANES, lambda: store(target, total), lambda: store_masked(target, total, count))

            def unless_padding(row: Value) -> None:
                branch(self.rows[first_row + row] >= 0, partial(store_vector, row))

            for_range(0, select(count > 0, rows, 0), 1, unless_padding)

        self.for_its_type(lambda type: for_range(0, width, LANES, partial(store_vectors, type)))


def result_words(matrix: Matrix, adds: bool) -> list[int]:
    assert matrix.columns.stride == 1
    data = matrix.data
    addresses = [pointer.host_address for pointer in (data, matrix.rows.indices, matrix.columns.indices)]
    return [*addresses, RESULT_TYPES.index(data.element), data.itemsize, matrix.rows.stride * data.itemsize, adds]


def result_at(words: Pointer) -> Result:
    data, rows, columns, *numbers = (words[index] for index in range(len(Result._fields)))
    return Result(pointer_to(data, "u8"), pointer_to(rows, "s64"), pointer_to(columns, "s64"), *numbers)


class ColumnSumArgs(NamedTuple):
    result: Pointer
    source: Pointer
    rows: Pointer
    row_stride: int
    used_rows: Pointer
    vectors: int
    team_size: int


@traced
def sum_share(args: ColumnSumArgs, rank: Any) -> None:
    first, end = (LANES * bound for bound in partition(args.vectors, rank, args.team_size))
    totals = stack_array("f32", SUMMED_VECTORS * LANES)

    def sum_columns(column: Value) -> None:
        width = at_most(end - column, SUMMED_VECTORS * LANES)

        def add_row(row: Value) -> None:
            terms = args.source + (args.rows[row] * args.row_stride + column)
            for_range(0, width, LANES, lambda i: store(totals + i, load(totals + i, LANES) + load(terms + i, LANES)))

        for_range(0, width, LANES, lambda i: store(totals + i, splat(0, LANES)))
        for_range(0, args.used_rows[0], 1, add_row)
        result_at(args.result).store(totals, 0, splat(1, 1, "s64"), column, width)

    for_range(first, end, SUMMED_VECTORS * LANES, sum_columns)


def column_sum_kernel(args: ColumnSumArgs, _: int, rank: int) -> None:
    sum_share(args, rank)


def bind_column_sums(result: Matrix, terms: Matrix, adds: bool, team_size: int) -> BoundKernel:
    """The columns of `terms` lie side by side in a buffer, which has room for whole vectors."""
    rows = terms.rows
    vectors = ceil_div(terms.columns.size, LANES)
    source = terms.data, rows.indices, rows.stride, rows.used_size
    args = ColumnSumArgs(table(result_words(result, adds)), *source, vectors, team_size)
    return bind(column_sum_kernel, args).keeping(result)
