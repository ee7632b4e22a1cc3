"""One prepared call on guarded buffers, with the checks of what it did to memory."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnbench.drivers.base import Problem
from nnbench.outcome import Kind, Stage, Stop
from nnbench.plugins.interface import Implementation, PreparedCall, SingleTime
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.slabs import SLAB, copied, fill_bytes, same_bytes
from nnbench.tensors.spec import old
from nnbench.tensors.tensor import ALIGNMENT, GUARD, Tensor
from nnbench.tensors.types import TYPES


class Poison(NamedTuple):
    """The bytes that a kernel finds where it should neither read nor write."""

    inputs: int  # in their guards and borders
    outputs: int  # all through them


# As floats, FF is NaN and 7B a huge number; as signed integers they are -1 and nearly the greatest.
# Inputs and outputs never get the same byte in one run, or a copy that overran both would leave no trace.
POISONS = (Poison(0xFF, 0x7B), Poison(0x7B, 0xFF), Poison(0x00, 0x7B), Poison(0xFB, 0xFF))
UNTOUCHED = {byte: bytes([byte]) * GUARD for poison in POISONS for byte in poison}


def tensors_aligned_to(alignment: int, problem: Problem) -> dict[str, Tensor]:
    """Each starts at another odd multiple, so that a kernel cannot align them all by one offset."""
    tensors = {}
    for number, (name, spec) in enumerate(problem.tensors.items()):
        unit = max(alignment, TYPES[spec.type].size)
        tensors[name] = Tensor(spec, skew=(2 * number + 1) * unit % ALIGNMENT)
    return tensors


class GuardedCall:
    def __init__(
        self,
        problem: Problem,
        implementation: Implementation,
        enter: Callable[[Stage], None],
        alignment: int = ALIGNMENT,
    ) -> None:
        """`enter` is told of each stage, so that a crash or a hang can be placed.

        The tensors are aligned to `alignment` bytes or to their elements, and below ALIGNMENT to no more than that.
        """
        self.problem = problem
        self.implementation = implementation
        self.enter = enter
        self.tensors = tensors_aligned_to(alignment, problem)
        self.prepared: PreparedCall | None = None
        self.poison = POISONS[0]
        self.fixed_names = [name for name, spec in problem.inputs.items() if spec.role == "fixed"]
        self.fixed_values: Arrays = {}  # at the latest run
        self.snapshots: Arrays = {}  # what each input's `data` has to hold after a call
        self.old_values: Arrays = {}  # what each updated output holds before a call

    @property
    def call(self) -> PreparedCall:
        assert self.prepared
        return self.prepared

    def place(self, name: str, values: Array) -> None:
        tensor = self.tensors[name]
        tensor.raw[:GUARD] = self.poison.inputs
        tensor.raw[-GUARD:] = self.poison.inputs
        if tensor.layout.bordered:
            fill_bytes(tensor.raw, self.poison.inputs)
        elif values is self.fixed_values.get(name):
            return
        tensor.write(values)
        # A large input that is stored just as it is given needs no copy.
        is_large = SLAB < values.size == tensor.data.size
        stored_as_given = is_large and values.flags.c_contiguous and values.strides == tensor.by_terms().strides
        self.snapshots[name] = values if stored_as_given else copied(tensor.data)

    def place_inputs(self, inputs: Arrays) -> None:
        self.old_values = {name: inputs[old(name)] for name in self.problem.updated}
        for name in self.problem.inputs:
            if name in self.tensors:
                self.place(name, inputs[name])

    def needs_prepare(self, inputs: Arrays) -> bool:
        return self.prepared is None or not all(
            inputs[name] is values or same_bytes(inputs[name], values) for name, values in self.fixed_values.items()
        )

    def prepare(self, inputs: Arrays) -> bool:
        """Puts the inputs in place, and prepares if it must. Tells whether it did."""
        fresh = self.needs_prepare(inputs)
        self.place_inputs(inputs)
        self.fixed_values = {name: inputs[name] for name in self.fixed_names}
        if fresh:
            self.enter(Stage.PREPARE)
            self.prepared = self.implementation.prepare(self.problem, self.tensors)
        return fresh

    def run(self, inputs: Arrays, poison: Poison, stage: Stage) -> Arrays:
        """Prepares if it must, runs, and returns the outputs. Raises Stop if the call touched other memory."""
        self.poison = poison
        fresh = self.prepare(inputs)
        if fresh and (self.implementation.built_in or self.implementation.identity.compiles_in_first_call):
            stage = Stage.FIRST_RUN
        self.reset_outputs()
        self.enter(stage)
        # Preparing has seen the inputs, and what it did to them has to show.
        self.call.run(stage, changed=self.problem.outputs if fresh else self.tensors, upload=True, wanted=self.tensors)
        return self.checked_outputs()

    def time_one(self, inputs: Arrays, poison: Poison) -> tuple[SingleTime, Arrays]:
        """As `run`, but through the function that is timed. The fixed inputs have to be those of the last run."""
        self.poison = poison
        self.place_inputs(inputs)
        self.reset_outputs()
        self.enter(Stage.TIMING)
        single = self.call.time_one()
        return single, self.checked_outputs()

    def reset_outputs(self) -> None:
        for name in self.problem.outputs:
            fill_bytes(self.tensors[name].raw, self.poison.outputs)
        for name, values in self.old_values.items():
            self.tensors[name].write(values)

    def repeats_itself(self, number: int, stage: Stage) -> bool:
        """Whether the call with this number leaves the same bytes in the outputs as the one before.

        The second call finds its own results there, and later ones find poison. The second and third follow no upload,
        as timed calls do not. But an output that is updated needs its first contents for every call.
        """
        names = self.problem.outputs
        before = [self.tensors[name].raw.tobytes() for name in names]
        resets = number > 2 or bool(self.old_values)
        if resets:
            self.reset_outputs()
        self.enter(stage)
        self.call.run(stage, changed=names if resets else (), upload=number > 3 or bool(self.old_values), wanted=names)
        self.enter(Stage.CHECK)
        return before == [self.tensors[name].raw.tobytes() for name in names]

    def leftovers(self, stage: Stage) -> Arrays:
        """The outputs as the last call left them. Raises Stop if any call touched other memory."""
        self.enter(stage)
        self.call.download(stage)
        return self.checked_outputs()

    def checked_outputs(self) -> Arrays:
        self.enter(Stage.CHECK)
        self.check_inputs()
        return {name: read_output(name, self.tensors[name], self.poison.outputs) for name in self.problem.outputs}

    def check_inputs_after_repeats(self) -> None:
        self.call.fetch(list(self.snapshots))
        self.check_inputs()

    def check_inputs(self) -> None:
        for name, snapshot in self.snapshots.items():
            tensor = self.tensors[name]
            check_guards(name, tensor, self.poison.inputs)
            if not same_bytes(tensor.data, snapshot):
                bits = f"u{tensor.dtype.itemsize}"
                changed = np.flatnonzero(tensor.data.view(bits) != snapshot.reshape(-1).view(bits))
                message = f"{len(changed)} stored elements of {name} changed, from number {changed[0]} on"
                raise Stop(Kind.INPUT_MODIFIED, Stage.CHECK, message)


def check_guards(name: str, tensor: Tensor, poison: int) -> None:
    for side, guard, outwards in ("before", tensor.raw[:GUARD], -1), ("after", tensor.raw[-GUARD:], 1):
        if guard.tobytes() != UNTOUCHED[poison]:
            hit = np.flatnonzero(guard[::outwards] != poison) // tensor.dtype.itemsize + 1
            raise Stop(Kind.OUT_OF_BOUNDS, Stage.CHECK, f"elements {hit[0]}..{hit[-1]} {side} {name} were written")


def check_border(name: str, tensor: Tensor, poison: int) -> None:
    stored = tensor.raw.copy()
    tensor.by_terms()[...] = np.full(tensor.dtype.itemsize, poison, np.uint8).view(tensor.dtype)[0]
    touched = np.flatnonzero(tensor.raw != poison)
    tensor.raw[:] = stored
    if touched.size:
        first = (touched[0] - GUARD) // tensor.dtype.itemsize
        raise Stop(
            Kind.OUT_OF_BOUNDS, Stage.CHECK, f"the border of {name} was written, first at stored element {first}"
        )


def read_output(name: str, tensor: Tensor, poison: int) -> Array:
    check_guards(name, tensor, poison)
    if tensor.layout.bordered:
        check_border(name, tensor, poison)
    values = tensor.read_padded()
    for axis, size in enumerate(tensor.dims):
        if values.shape[axis] > size:
            values, padding = np.split(values, [size], axis)
            dirty = np.count_nonzero(padding != 0)
            if dirty:
                message = f"{dirty} of {padding.size} padded elements of {name} are not zero, on axis {axis}"
                raise Stop(Kind.PADDING, Stage.CHECK, message)
    return values if values.flags.c_contiguous else copied(values)
