"""One prepared call on guarded buffers, with the checks of what it did to memory."""

from collections.abc import Callable
from time import perf_counter

import numpy as np

from nnbench.drivers.base import Problem
from nnbench.harness.failure import Failure
from nnbench.harness.implementation import Implementation
from nnbench.plugin import Call
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.tensor import GUARD, Tensor

# As floats these bytes are NaN and a huge number; as signed integers, -1 and nearly the greatest.
POISONS = (0xFF, 0x7B)
GUARDS = {poison: bytes([poison]) * GUARD for poison in POISONS}


def same_bytes(a: Array, b: Array) -> bool:
    if a.nbytes < 1 << 16:
        return a.tobytes() == b.tobytes()
    wide = np.uint64 if a.nbytes % 8 == 0 else np.uint8
    return bool((a.reshape(-1).view(wide) == b.reshape(-1).view(wide)).all())


class Rig:
    def __init__(self, problem: Problem, implementation: Implementation, enter: Callable[[str], None]) -> None:
        """`enter` is told of each stage, so that a crash or a hang can be placed."""
        self.problem, self.implementation, self.enter = problem, implementation, enter
        self.tensors = {name: Tensor(spec) for name, spec in problem.tensors.items()}
        self.call: Call | None = None
        self.prepare_seconds = 0.0
        self.poison = POISONS[0]
        self.fixed: Arrays = {}
        self.snapshots: Arrays = {}

    def run(self, inputs: Arrays, poison: int) -> Arrays:
        self.poison = poison
        for name in self.problem.inputs:
            tensor = self.tensors[name]
            if tensor.layout.bordered:
                tensor.raw.fill(poison)
            else:
                tensor.raw[:GUARD] = tensor.raw[-GUARD:] = poison
            tensor.write(inputs[name])
            self.snapshots[name] = tensor.raw.copy()
        fixed = {name: inputs[name] for name, spec in self.problem.inputs.items() if spec.role == "fixed"}
        fresh = self.call is None or not all(same_bytes(values, self.fixed[name]) for name, values in fixed.items())
        if fresh or self.call is None:
            self.enter("prepare")
            start = perf_counter()
            self.call, self.fixed = self.implementation.prepare(self.problem, self.tensors), fixed
            self.prepare_seconds = perf_counter() - start
        for name in self.problem.outputs:
            self.tensors[name].raw.fill(poison)
        # Our own kernels may compile at their first launch.
        self.enter("first run" if fresh and self.implementation.built_in else "run")
        self.call.upload()
        self.call.run()
        return self.collect()

    def collect(self) -> Arrays:
        """The outputs as the last call left them. Raises Failure if it touched other memory."""
        assert self.call
        self.call.download()
        self.enter("check")
        for name, snapshot in self.snapshots.items():
            tensor = self.tensors[name]
            if not same_bytes(tensor.raw, snapshot):
                self.check_guards(name, tensor)
                changed = np.unique(np.flatnonzero(tensor.raw != snapshot) // tensor.dtype.itemsize)
                first = changed[0] - GUARD // tensor.dtype.itemsize
                raise Failure(
                    f"input modified: {len(changed)} stored elements of {name} changed, from number {first} on"
                )
        return {name: self.read_output(name, self.tensors[name]) for name in self.problem.outputs}

    def check_guards(self, name: str, tensor: Tensor) -> None:
        for side, outwards in ("before", tensor.raw[:GUARD][::-1]), ("after", tensor.raw[-GUARD:]):
            if outwards.tobytes() != GUARDS[self.poison]:
                hit = np.flatnonzero(outwards != self.poison) // tensor.dtype.itemsize + 1
                raise Failure(f"out-of-bounds write: elements {hit[0]}..{hit[-1]} {side} {name} were written")

    def read_output(self, name: str, tensor: Tensor) -> Array:
        self.check_guards(name, tensor)
        values = tensor.read_padded()
        if tensor.layout.bordered:
            border = tensor.raw.copy()
            tensor.by_terms()[...] = np.full(tensor.dtype.itemsize, self.poison, np.uint8).view(tensor.dtype)[0]
            touched = np.flatnonzero(tensor.raw != self.poison)
            tensor.raw[:] = border
            if touched.size:
                first = (touched[0] - GUARD) // tensor.dtype.itemsize
                raise Failure(f"out-of-bounds write: the border of {name} was written, first at stored element {first}")
        for axis, size in enumerate(tensor.dims):
            if values.shape[axis] > size:
                values, padding = np.split(values, [size], axis)
                if dirty := np.count_nonzero(padding != 0):
                    raise Failure(
                        f"padding: {dirty} of {padding.size} padded elements of {name} are not zero, on axis {axis}"
                    )
        return np.ascontiguousarray(values)
