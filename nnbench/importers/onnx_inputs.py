"""The inputs on which an ONNX model is run: the user's, and made-up ones for the rest."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper

from nnbench.errors import UsageError, suggestion
from nnbench.importers.batch import one_line
from nnbench.importers.onnx_file import dim_options, plain
from nnbench.importers.onnx_scope import MAX_ELEMENTS
from nnbench.tensors import files
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.layout import show_dims


def read_inputs(path: Path) -> Arrays:
    return {name: files.read_array(str(path), name) for name in files.read_headers(str(path))}


def refusal(name: str, reason: str) -> UsageError:
    return UsageError(f"--run: the input {one_line(plain(name))} {one_line(reason)}")


def sizes_of(model: ModelProto, given: Arrays, sizes: Mapping[str, int]) -> dict[str, int]:
    """Add to `sizes` the symbolic sizes that the given inputs show."""
    declared = {plain(value.name): value.type.tensor_type for value in model.graph.input}
    shown: dict[str, int] = {}
    for name, array in given.items():
        if name not in declared:
            raise refusal(name, f"is not the model's{suggestion(name, declared)}; it has {', '.join(declared)}")
        if not declared[name].HasField("shape"):
            continue
        axes = declared[name].shape.dim
        wanted = [sizes.get(axis.dim_param, axis.dim_param) if axis.dim_param else axis.dim_value for axis in axes]
        differs = any(isinstance(size, int) and size != own for size, own in zip(wanted, array.shape, strict=False))
        if differs or len(wanted) != array.ndim:
            wanted_text = "x".join(map(str, wanted)) or "a scalar"
            raise refusal(name, f"is {show_dims(array.shape) or 'a scalar'}, but has to be {wanted_text}")
        shown |= {axis.dim_param: size for axis, size in zip(axes, array.shape, strict=True) if axis.dim_param}
    return shown | dict(sizes)


def element_type(value: ValueInfoProto) -> np.dtype[np.generic]:
    try:
        return helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
    except KeyError:
        raise refusal(value.name, "is no tensor of a known type") from None


def converted(value: ValueInfoProto, array: Array) -> Array:
    """NumPy's default types are seldom the model's. Floats may be rounded, and other values must stay as they are."""
    dtype = element_type(value)
    if array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            result = array.astype(dtype)
        if dtype.kind == "f" or np.array_equal(result, array):
            return result
    elif array.dtype.kind == "U" and dtype.hasobject:
        return array.astype(dtype)
    raise refusal(value.name, f"has values of type {array.dtype} that do not fit the model's {dtype}")


def made_up(value: ValueInfoProto, sizes: Mapping[str, int]) -> Array:
    """1 is valid as a token, a mask, a length and a scale. Only arrays of floats are random."""
    dtype = element_type(value)
    if dtype.hasobject or not value.type.tensor_type.HasField("shape"):
        raise refusal(value.name, "holds text or has no declared shape, so give it in --run=INPUTS.npz")
    dims = [sizes[axis.dim_param] if axis.dim_param else axis.dim_value for axis in value.type.tensor_type.shape.dim]
    if math.prod(dims) > MAX_ELEMENTS:
        raise refusal(value.name, f"has more than the limit of {MAX_ELEMENTS} elements")
    if dtype.kind == "f" and math.prod(dims) > 1:
        return np.random.default_rng(0).random(dims, np.float32).astype(dtype)
    return np.ones(dims, dtype)


def complete_inputs(model: ModelProto, given: Arrays, sizes: Mapping[str, int]) -> Arrays:
    defaults = {tensor.name for tensor in model.graph.initializer}
    missing = [value for value in model.graph.input if value.name not in given and value.name not in defaults]
    symbols = dict.fromkeys(axis.dim_param for value in missing for axis in value.type.tensor_type.shape.dim)
    open_sizes = [symbol for symbol in symbols if symbol and symbol not in sizes]
    if open_sizes:
        raise UsageError(f"--run: give {one_line(dim_options(open_sizes))}, or the inputs as --run=INPUTS.npz")
    inputs = {value.name: converted(value, given[value.name]) for value in model.graph.input if value.name in given}
    return inputs | {value.name: made_up(value, sizes) for value in missing}
