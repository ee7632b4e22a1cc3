"""One prepared call on guarded buffers, with the checks of what it did to memory."""

from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple

import numpy as np

from nnbench.drivers.base import Problem
from nnbench.harness.failure import Failure
from nnbench.harness.implementation import Implementation
from nnbench.plugin import Call
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.slabs import SLAB, copied, fill_bytes, same_bytes
from nnbench.tensors.tensor import GUARD, Tensor


class Poison(NamedTuple):
    inputs: int  # the byte in their guards and borders
    outputs: int  # and all through the outputs


# As floats, FF is NaN and 7B a huge number; as signed integers they are -1 and nearly the greatest.
# Inputs and outputs never get the same byte in one run, or a copy that overran both would leave no trace.
POISONS = (Poison(0xFF, 0x7B), Poison(0x7B, 0xFF), Poison(0x00, 0x7B), Poison(0xFB, 0xFF))
UNTOUCHED = {byte: bytes([byte]) * GUARD for poison in POISONS for byte in poison}


class Rig:
    def __init__(self, problem: Problem, implementation: Implementation, enter: Callable[[str], None]) -> None:
        """`enter` is told of each stage, so that a crash or a hang can be placed."""
        self.problem, self.implementation, self.enter = problem, implementation, enter
        self.tensors = {name: Tensor(spec) for name, spec in problem.tensors.items()}
        self.call: Call | None = None
        self.prepare_seconds = 0.0
        self.poison = POISONS[0]
        self.fixed = [name for name, spec in problem.inputs.items() if spec.role == "fixed"]
        self.given: Arrays = {}  # of the fixed inputs, at the latest run
        self.snapshots: Arrays = {}  # what each input's `data` has to hold after a call

    def place(self, name: str, values: Array) -> None:
        tensor = self.tensors[name]
        tensor.raw[:GUARD] = tensor.raw[-GUARD:] = self.poison.inputs
        if tensor.layout.bordered:
            fill_bytes(tensor.raw, self.poison.inputs)
        elif tensor.role == "fixed" and values is self.given.get(name):
            return
        tensor.write(values)
        stored_as_given = SLAB < values.size == tensor.data.size and values.strides == tensor.by_terms().strides
        self.snapshots[name] = values if stored_as_given and values.flags.c_contiguous else copied(tensor.data)

    def needs_prepare(self, inputs: Arrays) -> bool:
        return self.call is None or not all(
            inputs[name] is self.given[name] or same_bytes(inputs[name], self.given[name]) for name in self.fixed
        )

    def run(self, inputs: Arrays, poison: Poison) -> Arrays:
        self.poison, fresh = poison, self.needs_prepare(inputs)
        for name in self.problem.inputs:
            self.place(name, inputs[name])
        self.given = {name: inputs[name] for name in self.fixed}
        if fresh or self.call is None:
            self.enter("prepare")
            start = perf_counter()
            self.call = self.implementation.prepare(self.problem, self.tensors)
            self.prepare_seconds = perf_counter() - start
        self.poison_outputs()
        # Our own kernels may compile at their first launch.
        self.enter("first run" if fresh and self.implementation.built_in else "run")
        self.call.upload()
        self.call.run()
        return self.collect()

    def poison_outputs(self) -> None:
        for name in self.problem.outputs:
            fill_bytes(self.tensors[name].raw, self.poison.outputs)

    def repeats_itself(self, poisoned: bool) -> bool:
        """Whether one more call leaves the same bytes in the outputs. It finds poison there, or its own results."""
        assert self.call
        outputs = [self.tensors[name].raw for name in self.problem.outputs]
        before = [raw.tobytes() for raw in outputs]
        self.enter("run")
        if poisoned:
            self.poison_outputs()
            self.call.upload()
        self.call.run()
        self.call.download()
        self.enter("check")
        return before == [raw.tobytes() for raw in outputs]

    def collect(self) -> Arrays:
        """The outputs as the last call left them. Raises Failure if it touched other memory."""
        assert self.call
        self.call.download()
        self.enter("check")
        self.check_inputs()
        return {name: read_output(name, self.tensors[name], self.poison.outputs) for name in self.problem.outputs}

    def check_inputs(self) -> None:
        for name, snapshot in self.snapshots.items():
            tensor = self.tensors[name]
            check_guards(name, tensor, self.poison.inputs)
            if not same_bytes(tensor.data, snapshot):
                bits = f"u{tensor.dtype.itemsize}"
                changed = np.flatnonzero(tensor.data.view(bits) != snapshot.reshape(-1).view(bits))
                raise Failure(
                    f"input modified: {len(changed)} stored elements of {name} changed, from number {changed[0]} on"
                )


def check_guards(name: str, tensor: Tensor, poison: int) -> None:
    for side, guard, outwards in ("before", tensor.raw[:GUARD], -1), ("after", tensor.raw[-GUARD:], 1):
        if guard.tobytes() != UNTOUCHED[poison]:
            hit = np.flatnonzero(guard[::outwards] != poison) // tensor.dtype.itemsize + 1
            raise Failure(f"out-of-bounds write: elements {hit[0]}..{hit[-1]} {side} {name} were written")


def check_border(name: str, tensor: Tensor, poison: int) -> None:
    stored = tensor.raw.copy()
    tensor.by_terms()[...] = np.full(tensor.dtype.itemsize, poison, np.uint8).view(tensor.dtype)[0]
    touched = np.flatnonzero(tensor.raw != poison)
    tensor.raw[:] = stored
    if touched.size:
        first = (touched[0] - GUARD) // tensor.dtype.itemsize
        raise Failure(f"out-of-bounds write: the border of {name} was written, first at stored element {first}")


def read_output(name: str, tensor: Tensor, poison: int) -> Array:
    check_guards(name, tensor, poison)
    if tensor.layout.bordered:
        check_border(name, tensor, poison)
    values = tensor.read_padded()
    for axis, size in enumerate(tensor.dims):
        if values.shape[axis] > size:
            values, padding = np.split(values, [size], axis)
            if dirty := np.count_nonzero(padding != 0):
                raise Failure(
                    f"padding: {dirty} of {padding.size} padded elements of {name} are not zero, on axis {axis}"
                )
    return values if values.flags.c_contiguous else copied(values)
