"""Matrices whose rows and columns are picked by tables, so that one kernel serves any layout and order of gates."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nnbench.impls.numba.kernel import table
from nnbench.impls.numba.recurrent.binder import ELEMENTS
from nnbench.impls.numba.recurrent.buffers import BLOCK, Buffer, offset_by, strides_of
from nnbench.impls.numba.simd.values import Pointer
from nnbench.tensors.arrays import Array

PADDING = -1


class Axis(NamedTuple):
    """Place i lies at indices[i] * stride. PADDING reads as 0, is never written, and fills the table's last block.

    If the stride is 1, each whole vector of places has consecutive indices, and then only padding.
    """

    indices: Pointer
    size: int
    used_size: Pointer  # with lens, a call uses only so many places
    stride: int = 1

    def by(self, stride: int) -> "Axis":
        return self._replace(stride=stride)

    def part(self, places: range) -> "Axis":
        return Axis(offset_by(self.indices, places.start), len(places), table([len(places)]), self.stride)


def axis_of(indices: Array) -> Axis:
    return Axis(table(np.append(indices, [PADDING] * BLOCK)), len(indices), table([len(indices)]))


@lru_cache(maxsize=64)
def plain_axis(size: int) -> Axis:
    return axis_of(np.arange(size))


class Matrix(NamedTuple):
    """One of its axes has the stride 1."""

    data: Pointer
    rows: Axis
    columns: Axis

    @property
    def transposed(self) -> "Matrix":
        return Matrix(self.data, self.columns, self.rows)


def buffer_matrix(buffer: Buffer, rows: Axis, width: int) -> Matrix:
    return Matrix(buffer.data, rows.by(buffer.row_stride), plain_axis(width))


def weight_matrix(weights: Array, rows: Axis) -> Matrix:
    """Take weights of [gate, cell, input] or [output, input]. `rows` count through all axes but the last."""
    flat = weights.reshape(-1, weights.shape[-1])
    row_stride, column_stride = (s if size > 1 else 1 for s, size in zip(strides_of(flat), flat.shape, strict=True))
    columns = plain_axis(flat.shape[1])
    return Matrix(Pointer(flat, ELEMENTS[flat.dtype]), rows.by(row_stride), columns.by(column_stride))


def vector_matrix(vector: Array, columns: Axis) -> Matrix:
    """Take a bias, the peepholes or the gains as a single row."""
    return Matrix(Pointer(vector, ELEMENTS[vector.dtype]), plain_axis(1).by(0), columns)
