"""The faults of a backward pass that lie in what it keeps from call to call."""

from collections.abc import Collection

import numpy as np

from nnbench.audit.memory_faults import MemoryFault
from nnbench.audit.planted import Kernel
from nnbench.drivers.faults import Rule
from nnbench.tensors.arrays import Arrays
from nnbench.tensors.spec import diff


def with_gradients_from(kernel: Kernel, earlier: Arrays, names: Collection[str]) -> None:
    """The forward pass is right, but the backward pass sees some inputs as they were earlier."""
    wrong = kernel.library.compute(kernel.problem, kernel.read() | {name: earlier[name] for name in names})
    kernel.run()
    for name in kernel.problem.inputs:
        if diff(name) in wrong:
            kernel.tensors[diff(name)].write(wrong[diff(name)])


def stale_workspace(kernel: Kernel) -> None:
    earlier = kernel.previous_inputs
    kernel.previous_inputs = kernel.read()
    with_gradients_from(kernel, earlier, ["src"])


def stale_transposed_weights(kernel: Kernel) -> None:
    with_gradients_from(kernel, kernel.first_inputs, ["r0"])


def consuming_the_workspace(kernel: Kernel) -> None:
    left_over = {"src": np.zeros_like(kernel.first_inputs["src"])}
    with_gradients_from(kernel, left_over, left_over if kernel.calls > 1 else ())


def uncleared_sum(kernel: Kernel) -> None:
    """A buffer of partial sums is cleared only while preparing, so it still holds the last call's."""
    earlier = kernel.previous_inputs
    kernel.previous_inputs = kernel.read()
    kernel.run()
    if kernel.calls > 1:
        left_over = kernel.library.compute(kernel.problem, earlier)["diff_w0"]
        kernel.tensors["diff_w0"].write(kernel.tensors["diff_w0"].read().astype(np.float64) + left_over)


def of_pass(*props: str) -> Rule:
    return lambda p: p.family == "training" and p.prop in props and p.mb and not p.trivial


WORKSPACE_FAULTS = [
    MemoryFault("STATE", "the backward pass reads the last call's workspace", stale_workspace, of_pass("TRAIN")),
    MemoryFault("STATE", "the backward pass packs R only at prepare", stale_transposed_weights, of_pass("TRAIN")),
    MemoryFault("STATE", "the backward pass uses up its workspace", consuming_the_workspace, of_pass("BWD_DW")),
    MemoryFault("STATE", "the sums of diff_w are not cleared", uncleared_sum, of_pass("TRAIN", "BWD_DW")),
]
