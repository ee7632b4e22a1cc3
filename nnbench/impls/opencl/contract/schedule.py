"""How a reduction is divided among items. reduce.cl explains outputs, runs, steps and splits, and teams.cl teams."""

from typing import NamedTuple

from nnbench.impls.opencl.contract.nest import Nest
from nnbench.impls.opencl.device import ClDevice
from nnbench.tensors.layout import ceil_div, next_power_of_two
from nnbench.tensors.loops import Loop

MOST_PARTIALS = 32  # that an item of the last split combines
COMBINING_INTERLEAVED = 8  # teams of the kernel `combine` that read neighbouring outputs
SPLITS_PER_ITEM = 4  # in the kernel `combine`


class Teams(NamedTuple):
    """Both numbers are powers of two, unless the teams make up a whole group but for a few items."""

    interleaved: int = 1
    size: int = 1

    def per_group(self, group: int) -> int:
        return group // (self.interleaved * self.size) * self.interleaved


class Schedule(NamedTuple):
    group: int  # its items
    defines: dict[str, object]
    kept: tuple[Loop, ...]  # they count outputs, or results for the serial form's rows
    results_per_output: int
    line: int  # results after which an output may be cut short
    outputs: int
    groups_per_split: int
    steps: int  # for one output
    steps_per_split: int
    shape: tuple[int | tuple[int, ...], ...]  # the fields of struct SrcShape from step_stride on
    team_size: int = 1

    @property
    def splits(self) -> int:
        return max(1, ceil_div(self.steps, self.steps_per_split))

    @property
    def combining_teams(self) -> Teams:
        """Those of the kernel `combine`. The serial form has none."""
        interleaved = min(COMBINING_INTERLEAVED, next_power_of_two(self.outputs), self.group)
        size = next_power_of_two(ceil_div(self.splits, SPLITS_PER_ITEM))
        return Teams(interleaved, min(self.group // interleaved, size))

    def last_split_combines(self, device: ClDevice) -> bool:
        """Tells whether the last split polls the others' partial totals, which saves the launch of `combine`."""
        if not device.ptx:  # standard OpenCL does not promise that one group sees another's stores
            return False
        has_few_splits = 1 < self.splits <= MOST_PARTIALS * self.team_size
        leaves_a_unit_free = self.groups_per_split < device.compute_units  # so the polling groups cannot deadlock
        return has_few_splits and leaves_a_unit_free

    @property
    def variant(self) -> list[str]:
        """Words for the record."""
        words = ["folds" if self.defines.get("FOLDED") else "rows" if self.defines["ROWS"] else "columns"]
        if self.defines.get("RAGGED"):
            words.append("ragged")
        if self.splits > 1:
            words.append("split")
        return words


def vectorised(kept: tuple[Loop, ...], width: int) -> tuple[Loop, ...]:
    inner, *outer = kept
    return (Loop(ceil_div(inner.extent, width), (inner.stride * width,)), *outer)


def kind_of_runs(nest: Nest) -> str:
    if len(nest.runs) == 1:
        return "ONE"
    return "REGULAR" if nest.run_stride else "LISTED"
