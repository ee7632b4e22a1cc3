"""The description of one tensor of a problem."""

import math
from typing import Literal, NamedTuple

from nnbench.tensors.layout import Dims, Layout
from nnbench.tensors.types import TYPES

# A fixed input, such as a weight, changes only with a new prepare.
Role = Literal["input", "fixed", "output"]


def old(name: str) -> str:
    """Name what an updated output holds before the call. To the checker and in files, that is an input."""
    return f"old_{name}"


def diff(name: str) -> str:
    """Name the gradient of a tensor."""
    return f"diff_{name}"


class TensorSpec(NamedTuple):
    type: str
    layout: Layout
    role: Role = "input"
    axes: tuple[str, ...] = ()  # what a failure's explanation calls each axis
    is_updated: bool = False  # an output that holds data before the call, on which the result depends

    @property
    def dims(self) -> Dims:
        return self.layout.dims

    @property
    def logical_bytes(self) -> int:
        """The size of the elements alone."""
        return math.prod(self.dims) * TYPES[self.type].size

    @property
    def stored_bytes(self) -> int:
        """The size with padding and borders, but without guards."""
        return self.layout.size * TYPES[self.type].size


class Header(NamedTuple):
    """What a file says of an array, without its data. `type` is nnbench's name where it has one, else NumPy's."""

    type: str
    dims: Dims
