"""Lays out the one buffer that holds a layer's operands and whatever its groups wait on."""

from typing import Any, NamedTuple

import numpy as np

from nnbench.impls.opencl.recurrent.operands import GREATEST_SHIFT, Format
from nnbench.tensors.layout import round_up

OPERAND_LAYOUT = np.dtype("u8, u8, u4, u4, u4, u4, u4, i4")
ALIGNMENT = 1024  # bytes
FEW_VALUES = 1 << 18  # below this, there are work-items enough for every eight values of an operand
LOG_WARP = 5
MOST_LOG_LANES = 7


class OperandLayout(NamedTuple):
    """As in preparing.cl."""

    values: int = 0
    scales: int = 0
    step_rows: int = 0
    direction_rows: int = 0
    width: int = 0
    tile_rows: int = 0
    log_lanes: int = 0
    greatest_shift: int = GREATEST_SHIFT

    @property
    def struct(self) -> Any:
        return np.array(tuple(self), OPERAND_LAYOUT)[()]


class Workspace:
    """Its places count ushorts."""

    def __init__(self, directions: int, format: Format, group: int) -> None:
        """`group` is the size of the groups that prepare the operands, of which a row's lanes are a part."""
        self.directions = directions
        self.format = format
        self.most_log_lanes = min(MOST_LOG_LANES, group.bit_length() - 1)
        self.end = 0

    def reserve(self, size: int) -> int:
        """Reserves that many bytes for each direction, and returns where they begin."""
        start = self.end
        self.end += round_up(self.directions * size, ALIGNMENT) // 2
        return start

    def operand(self, step_rows: int, rows: int, width: int, tile_rows: int, room: int = 0) -> OperandLayout:
        """Reserves that many `rows` in each direction. `room` is the values for a row, if more than its width."""
        scales = self.reserve(4 * rows)
        values = self.reserve(self.format.value_bytes * rows * max(room, width))
        return OperandLayout(values, scales, step_rows, rows, width, tile_rows, self.log_lanes(rows, width))

    def log_lanes(self, rows: int, width: int) -> int:
        has_few_values = rows * width < FEW_VALUES
        lane_values = 8 if has_few_values else 16
        log_lanes = min(self.most_log_lanes, (width // lane_values - 1).bit_length())
        if not self.format.is_split:
            return log_lanes
        # Each warp that has a part of a row searches all of it for its scale.
        return max(LOG_WARP, log_lanes) if has_few_values else LOG_WARP
