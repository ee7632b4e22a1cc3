"""Lays out the one buffer that holds a layer's operands and whatever its groups wait on."""

from typing import Any, NamedTuple

import numpy as np

from nnbench.drivers.lstm.problem import Lstm
from nnbench.tensors.layout import round_up
from nnbench.tensors.types import TYPES

OPERAND_LAYOUT = np.dtype("u8, u8, u4, u4, u4, u4, u4", align=True)
ALIGNMENT = 1024
FEW_VALUES = 1 << 18  # below this, there are work-items enough for every eight values of an operand


class OperandLayout(NamedTuple):
    """As in preparing.cl."""

    values: int
    scales: int
    step_rows: int
    direction_rows: int
    width: int
    tile_rows: int
    sharing: int

    @property
    def struct(self) -> Any:
        return np.array([self], OPERAND_LAYOUT)[0]


class Workspace:
    """Its places count ushorts."""

    def __init__(self, problem: Lstm) -> None:
        self.problem, self.end = problem, 0

    def reserve(self, size: int) -> int:
        """That many bytes for each direction."""
        start = self.end
        self.end += round_up(self.problem.directions * size, ALIGNMENT) // 2
        return start

    def operand(self, step_rows: int, rows: int, width: int, tile_rows: int, room: int = 0) -> OperandLayout:
        """Of that many `rows` in each direction. `room` is the values for a row, if it needs more than its width."""
        type = self.problem.dt
        scales, values = self.reserve(4 * rows), self.reserve(TYPES[type].size * rows * max(room, width))
        few = rows * width < FEW_VALUES
        sharing = min(7, (width // (8 if few else 16) - 1).bit_length())
        if type == "f32":  # each warp that has a part of a row searches all of it
            sharing = max(5, sharing * few)
        return OperandLayout(values, scales, step_rows, rows, width, tile_rows, sharing)
