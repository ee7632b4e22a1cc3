"""The means by which a planted fault changes a recurrent network, and the rules for when it applies."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from nnbench.drivers import primitive_for
from nnbench.drivers.faults import Compute, Rule, reference, with_options, with_rules
from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.numerics import functions
from nnbench.numerics.exact import EXACT, Exact
from nnbench.numerics.functions import Activation
from nnbench.numerics.value import evaluate
from nnbench.ref.cells import Cell
from nnbench.ref.recurrent import Loop
from nnbench.tensors.arrays import Array, Arrays


def swapping(a: str, b: str) -> Compute:
    return with_options(gates=lambda p: p.gates.translate(str.maketrans(a + b, b + a)))


def with_parts(arithmetic: Callable[[Any], Exact] = lambda p: EXACT, **parts: Any) -> Compute:
    """Return the formula with another cell or loop, in the arithmetic that a problem is given."""
    return lambda p, inputs: evaluate(partial(primitive_for(p).formula, **parts), p, inputs, arithmetic(p))


def with_cell(cell_type: type[Cell]) -> Compute:
    return with_parts(cell_type=cell_type)


def with_loop(loop: Loop) -> Compute:
    return with_parts(loop=loop)


def activating(change: Callable[[str, Array, Array], Array]) -> Compute:
    """`change` gets each activation's name, its argument and its right result."""

    def activate(p: Recurrent, x: Array, activation: Activation, clip: float) -> Array:
        return change(activation[0], functions.clamp(x, clip), functions.activate(x, activation, clip))

    return with_rules(activate=activate)


def editing(pattern: str, edit: Callable[[Any, Array], Array]) -> Compute:
    """Edit the inputs whose names match a pattern, in which L stands for the last layer's number."""

    def compute(p: Recurrent, inputs: Arrays) -> Arrays:
        names = [name for name in inputs if re.fullmatch(pattern.replace("L", str(p.l - 1)), name)]
        return reference(p, inputs | {name: edit(p, inputs[name].copy()) for name in names})

    return compute


def zeroing(pattern: str, where: Callable[[Any], Any] = lambda p: ...) -> Compute:
    def edit(p: Recurrent, values: Array) -> Array:
        values[where(p)] = 0
        return values

    return editing(pattern, edit)


def after(name: str, edit: Callable[[Any, Array], Array]) -> Compute:
    def compute(p: Recurrent, inputs: Arrays) -> Arrays:
        outputs = reference(p, inputs)
        return outputs | {name: edit(p, outputs[name])}

    return compute


def has_products(p: Recurrent) -> bool:
    return "w0" in p.inputs and p.t > 0


def has(*optional: str) -> Rule:
    return lambda p: set(optional) <= set(p.with_) and "w0" in p.inputs


def gives(name: str) -> Rule:
    return lambda p: name in p.outputs


def is_f32(p: Recurrent) -> bool:
    return p.dt == "f32"


def is_whole(p: Recurrent) -> bool:
    """Half of an LSTM's step is not."""
    return "gates" not in p.tensors
