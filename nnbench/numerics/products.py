"""The squared bound of a matrix product, for the statistical arithmetic."""

import numpy as np

from nnbench.numerics.accuracy import Accuracy
from nnbench.tensors.arrays import Array
from nnbench.tensors.slabs import in_slabs
from nnbench.tensors.types import TYPES

SIGMAS = 6  # a bound is this many standard deviations
ROUNDING_VARIANCE = SIGMAS**2 / 3  # the squared bound of an error that is uniform from -1 to 1
SMALL_MATRIX = 1 << 14  # up to this size, a second product for the bound costs less than avoiding it
COHERENT_ROUNDINGS = 1 / 16  # the share of the weights' coherence that shows in the roundings of partial sums
F16 = TYPES["f16"]
NEARLY_ZERO = 1e-300
FLUSHED_TERM = ROUNDING_VARIANCE * TYPES["f32"].tiny ** 2  # each product, or each partial sum, may be flushed


class Weights:
    """A matrix W [outputs, inputs], and its elementwise square, which carries a squared bound through x W^T.

    A large square is approximated by the largest entry of each row, and a matrix of rank one for the rest.
    """

    def __init__(self, matrix: Array, bias: Array | None, terms: int, accuracy: Accuracy, small: float) -> None:
        """Each result is one sum of `terms` products and the bias. A matrix is large if its size exceeds `small`."""
        self.matrix = matrix
        self.squares = np.square(matrix).T if matrix.size <= small else None
        if self.squares is None:
            peak_columns, peaks, by_row, by_column = zip(*in_slabs(self.split_square, *matrix.shape), strict=True)
            self.peak_columns = np.concatenate(peak_columns)
            self.peaks = np.concatenate(peaks)
            self.by_row = np.concatenate(by_row)
            self.by_column = sum(by_column) / max(self.by_row.sum(), NEARLY_ZERO)
        # This is 1 for weights of mixed signs. It grows to a row's length where errors that are alike would add up.
        row_sums = matrix.sum(1)
        self.coherence = max(1, row_sums @ row_sums / max(np.vdot(matrix, matrix), NEARLY_ZERO))
        # Each partial sum is rounded, and on average it holds half of the terms.
        self.accumulation = ROUNDING_VARIANCE * accuracy.partial_sums.unit**2 * terms / 2
        self.accumulation *= 1 + (self.coherence - 1) * COHERENT_ROUNDINGS
        # Both operands of each product may be rounded first.
        self.per_term = self.accumulation + 2 * ROUNDING_VARIANCE * accuracy.operand_error**2 * self.coherence
        # A sum that starts from the bias holds it in every partial sum.
        self.from_bias = 0 if bias is None else 2 * self.accumulation * bias.ravel() ** 2

    def split_square(self, rows: slice) -> tuple[Array, Array, Array, Array]:
        """Return the column and the value of each row's largest square, and the sums of the rest by row and column."""
        squares = np.square(self.matrix[rows])
        columns = squares.argmax(1)
        places = np.arange(len(squares)), columns
        peaks = squares[places]
        squares[places] = 0
        return columns, peaks, squares.sum(1), squares.sum(0)

    def below_f16(self, x: Array) -> Array:
        """Return the squared bound that comes of f16's subnormals, among the operands or the partial sums."""
        spacing = ROUNDING_VARIANCE * (F16.unit * F16.tiny) ** 2
        result: Array = spacing * (np.square(x).sum(1)[:, None] + np.square(self.matrix).sum(1) + x.shape[1])
        return result

    def squared_bound(self, x: Array, squared_bound: Array | float) -> Array:
        """Return the squared bound of x W^T, apart from the roundings that depend on its result."""
        per_input = np.square(x)
        per_input *= self.per_term
        per_input += squared_bound * self.coherence
        if self.squares is not None:
            return per_input @ self.squares
        result: Array = per_input.take(self.peak_columns, 1)
        result *= self.peaks
        result += np.einsum("ij,j->i", per_input, self.by_column)[:, None] * self.by_row
        return result
