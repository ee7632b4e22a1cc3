"""The tensors that a backward pass adds to a recurrent problem."""

from nnbench.tensors.spec import TensorSpec, diff
from nnbench.tensors.types import FLOATS


def with_gradients(forward: dict[str, TensorSpec], prop: str, type: str, adds: bool) -> dict[str, TensorSpec]:
    """Return the tensors of BWD_DW or TRAIN. A gradient has its tensor's shape and layout, and `type`."""
    inputs = {name: spec for name, spec in forward.items() if spec.role != "output"}
    outputs = {name: spec for name, spec in forward.items() if spec.role == "output"}
    given = {diff(name): spec._replace(type=type, role="input") for name, spec in outputs.items()}
    wanted = {
        diff(name): spec._replace(type=type, role="output", is_updated=adds and spec.role == "fixed")
        for name, spec in inputs.items()
        if spec.type in FLOATS
    }
    if prop == "BWD_DW":
        # The forward pass may run while preparing.
        return {name: spec._replace(role="fixed") for name, spec in inputs.items()} | given | wanted
    # The weights change from one step of training to the next.
    return {name: spec._replace(role="input") for name, spec in inputs.items()} | given | outputs | wanted
