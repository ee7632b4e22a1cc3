"""Wrong kernels and unusual right ones, as functions of logical arrays.

Each primitive has a module `faults`, with `reference`, `probes`, `conventions` and FAULTS, and a module `variants`,
with VARIANTS. The audit runs them through the check, and a diagnosis compares a failure with them.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from nnbench.drivers.base import Problem
from nnbench.tensors.arrays import Array, Arrays, convert
from nnbench.tensors.spec import TensorSpec
from nnbench.tensors.tensor import Tensor
from nnbench.tensors.types import FLOATS, TYPES

Compute = Callable[[Any, Arrays], Arrays]
Rule = Callable[[Any], object]
Probe = tuple[Any, Arrays]  # a problem, and float64 inputs that owe nothing to the check's own data


def always(problem: Problem) -> bool:
    return True


class Fault(NamedTuple):
    """It applies to a problem if `when` holds and, where it is `probed`, it changes the result of some probe."""

    kind: str
    name: str
    compute: Compute
    when: Rule = always
    probed: bool = True


class Variant(NamedTuple):
    name: str
    compute: Compute
    when: Rule = always


def normal_inputs(problem: Problem, rng: Generator, scale: float = 1) -> Arrays:
    return {name: scale * rng.standard_normal(spec.dims) for name, spec in problem.inputs.items()}


def rounded(values: Array, type: str) -> Array:
    return convert(values, type).astype(values.dtype)


def shortened(values: Array, bits: int) -> Array:
    """Rounded to that many significant bits."""
    fraction, exponent = np.frexp(values)
    return np.ldexp(np.rint(fraction * 2.0**bits), exponent - bits)  # type: ignore[no-any-return]


def truncated(values: Array, type: str) -> Array:
    """Rounded toward 0."""
    if type not in FLOATS:
        return np.trunc(values)
    nearest = np.array(convert(values, type))
    nearest.view(f"u{nearest.itemsize}")[np.abs(nearest.astype(np.float64)) > np.abs(values)] -= 1
    return nearest


def truncating(reference: Compute) -> Compute:
    return lambda p, inputs: {name: truncated(x, p.outputs[name].type) for name, x in reference(p, inputs).items()}


def flushed(values: Array, type: str) -> Array:
    return np.where(np.abs(values) < TYPES[type].tiny, values.dtype.type(0), values)


def nudged(values: Array, ulps: int) -> Array:
    return values + np.nan_to_num(np.abs(np.spacing(values))) * (values != 0) * values.dtype.type(ulps)  # type: ignore[no-any-return]


def wrapped(values: Array, type: str) -> Array:
    """Into an integer type, without saturation."""
    return np.fmod(np.rint(np.nan_to_num(values)), 2.0**32).astype(np.int64).astype(TYPES[type].numpy_name)  # type: ignore[no-any-return]


def as_if_plain(values: Array, spec: TensorSpec) -> Array:
    """What a kernel reads if it ignores the layout."""
    tensor = Tensor(spec._replace(type="s32"))
    tensor.data.fill(0)
    tensor.write(np.arange(1, values.size + 1, dtype=np.int32).reshape(spec.dims))
    return np.append(values.dtype.type(0), values)[tensor.data[: math.prod(spec.dims)]].reshape(spec.dims)
