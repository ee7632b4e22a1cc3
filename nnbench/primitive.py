"""All that the file of a primitive needs to import. docs/primitives.md tells how to write one."""

from nnbench.drivers.base import require
from nnbench.drivers.default_faults import FAULTS, VARIANTS
from nnbench.drivers.faults import Fault, Variant
from nnbench.drivers.options import BOOLEAN, INTEGER, NUMBER, TAG, choice, option
from nnbench.drivers.primitive import Primitive
from nnbench.drivers.shaped import ShapedProblem, tensor
from nnbench.numerics.value import Value, Values
from nnbench.tensors.spec import TensorSpec
from nnbench.tensors.types import USUAL_FLOATS

__all__ = [
    "BOOLEAN",
    "FAULTS",
    "INTEGER",
    "NUMBER",
    "TAG",
    "USUAL_FLOATS",
    "VARIANTS",
    "Fault",
    "Primitive",
    "ShapedProblem",
    "TensorSpec",
    "Value",
    "Values",
    "Variant",
    "choice",
    "option",
    "require",
    "tensor",
]
