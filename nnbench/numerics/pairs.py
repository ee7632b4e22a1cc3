"""What is lost where two neighbouring u8 * s8 products are added in 16 bits, as by x86's vpmaddubsw."""

import numpy as np

from nnbench.tensors.arrays import Array
from nnbench.tensors.slabs import in_slabs

LEAST_PAIR = -(2**15)
GREATEST_PAIR = 2**15 - 1
GREATEST_CODE = 255
SAFE_WEIGHTS = 128  # no pair saturates if the sum of its two weights is no larger in magnitude


def in_pairs(codes: Array) -> Array:
    """Turn [rows, width] into [rows, pairs, 2] of f32, which holds every sum of two products exactly."""
    even = np.pad(codes.astype(np.float32), ((0, 0), (0, codes.shape[1] % 2)))
    return even.reshape(len(even), even.shape[1] // 2, 2)


class SaturatingPairs:
    """Holds the pairs of a matrix [outputs, inputs] of s8 codes that can saturate. Inputs 2i and 2i + 1 are a pair."""

    def __init__(self, weights: Array) -> None:
        pairs = in_pairs(weights)
        self.outputs = len(pairs)
        rows, self.columns = np.nonzero(np.abs(pairs.sum(2)) > SAFE_WEIGHTS)
        self.first, self.second = np.ascontiguousarray(pairs[rows, self.columns].T)
        self.rows, self.starts = np.unique(rows, return_index=True)

    def loss(self, codes: Array) -> Array:
        """Return what saturation adds to the exact products with u8 codes [rows, inputs]."""
        pairs = in_pairs(np.clip(codes, 0, GREATEST_CODE))
        loss = np.zeros((len(pairs), self.outputs))

        def work(some: slice) -> None:
            sums = pairs[some, :, 0].take(self.columns, 1) * self.first
            sums += pairs[some, :, 1].take(self.columns, 1) * self.second
            lost = np.clip(sums, LEAST_PAIR, GREATEST_PAIR)
            lost -= sums
            loss[some, self.rows] = np.add.reduceat(lost, self.starts, 1)

        if len(self.columns):
            in_slabs(work, len(pairs), len(self.columns))
        return loss
