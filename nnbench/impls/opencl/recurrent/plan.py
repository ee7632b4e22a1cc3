"""A plan is one way to run a kernel on a layer: its defines, its groups, and the sizes to which it pads."""

from typing import NamedTuple

from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls.opencl.knobs import Values
from nnbench.impls.opencl.recurrent.cells import cell_of
from nnbench.impls.opencl.recurrent.operands import CHUNK, Format, Product
from nnbench.tensors.layout import ceil_div, round_up

WARP = 32
# Tuning tables know these defines by other names.
KNOB_NAMES = {"WARPGROUPS": "TEAMS", "CONSUMERS": "CREWS", "HELD_KBLOCKS": "HELD_LINES"}


class Padded(NamedTuple):
    rows: int
    cells: int
    width: int  # of h
    x_width: int


class Plan(NamedTuple):
    kernel: str  # solo, resident, streamed or inputs
    product: Product
    defines: Values
    groups: tuple[int, int, int]
    items: int  # in a group
    padded: Padded
    streamed_bytes: int = 0  # of the weights that every step reads again

    @property
    def is_fused(self) -> bool:
        return bool(self.defines.get("FUSED"))

    @property
    def is_stepwise(self) -> bool:
        return bool(self.defines.get("STEPWISE"))

    @property
    def updates_apart(self) -> bool:
        """Whether update.cl follows in each step, to normalise the gates and update the cells."""
        return bool(self.defines.get("APART"))

    @property
    def needs_preparing(self) -> bool:
        """Whether prepare.cl runs first. A fused solo or resident recurrence readies its own operands."""
        return self.kernel == "streamed" or not self.is_fused

    @property
    def tile_rows(self) -> int:
        """0 where the operands are in chunks, not in k-blocks."""
        return self.defines.get("TILE_ROWS", 0)

    @property
    def k_parts(self) -> int:
        """The groups that share a tile's k."""
        return self.defines.get("K_PARTS", 1)

    @property
    def name(self) -> str:
        """For the records, such as `resident:fma:stepwise`."""
        words = [self.kernel, self.product]
        if self.is_stepwise:
            words.append("apart" if self.updates_apart else "stepwise")
        return ":".join(words)

    def with_defines(self, **defines: int) -> "Plan":
        return self._replace(defines=self.defines | defines)

    def agrees_with(self, knobs: Values) -> bool:
        """A knob holds for the plans that have its define. A kernel's name set to 0 rules that kernel out."""
        settings = {self.kernel.upper(): 1, "FMA": self.product == "fma", **self.defines}
        return all(knobs.get(KNOB_NAMES.get(name, name), value) == value for name, value in settings.items())


def round_count(p: Recurrent) -> int:
    """The products with R in all steps. The estimates take each for a step."""
    return p.t * cell_of(p).rounds


def padded_width(p: Recurrent, cells: int, multiple: int) -> int:
    """Of h. Without a projection, it has room for the outputs of that many cells."""
    outputs = p.dic if "proj" in p.with_ else cells * cell_of(p).outputs
    return round_up(max(p.sic, outputs), multiple)


def deal_rows(p: Recurrent, tile_rows: int, columns: int, units: int) -> tuple[int, int]:
    """Where each group stays with one of that many columns: its tiles of rows, and the groups that share a column."""
    tiles_each = ceil_div(ceil_div(p.mb, tile_rows), max(1, units // columns))
    return tiles_each, ceil_div(p.mb, tile_rows * tiles_each)


def has_few_places(p: Recurrent, inputs: int, format: Format) -> bool:
    """Whether 32 bits can count the places in the operands, as the solo and the resident recurrence do."""
    widest = round_up(max(p.dhc, p.sic, p.dic, inputs), 128) + CHUNK
    most_rows = 2 * p.mb + 64  # after padding
    return p.directions * (round_count(p) + 1) * most_rows * widest * format.value_bytes < 1 << 32
