"""LRN, concat and reductions as formulas for a compiler to fuse. They run on PyTorch's tensors and on JAX's arrays.

A formula takes a problem's inputs, with their logical axes, and returns its one output in that output's type.
"""

import math
from collections.abc import Callable
from ctypes import c_float
from functools import partial
from typing import Any, NamedTuple

from nnbench.drivers.concat.problem import Concat
from nnbench.drivers.contract.problem import LP_NORMS, Contract
from nnbench.drivers.lrn.problem import Lrn
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.concat import LayoutOperators, changes_layout, joining_order, packed, unpacked
from nnbench.impls._peers.types import needs_saturation
from nnbench.tensors.layout import Dims
from nnbench.tensors.tensor import Tensors
from nnbench.tensors.types import F8_TYPES, FLOATS, TYPES

Formula = Callable[..., Any]
LONGEST_SUM_OF_BYTES = 1 << 23  # that cannot overflow 32 bits


class Library(NamedTuple):
    """The functions of `xp` that are used here are spelt alike in both libraries. The others are these."""

    xp: Any
    cast: Callable[[Any, str], Any]  # to a type of that NumPy name
    pad: Callable[[Any, int, int, int], Any]  # with zeros, on an axis, below and above
    rsqrt: Callable[[Any], Any]
    sqrt: Callable[[Any], Any]  # it need be right only for a result of rsqrt
    zeros: Callable[[Any, Dims], Any]  # of the type of an array, and on its device


MakeFormula = Callable[[Library, Any], Formula]  # from a library and a problem


def converted(library: Library, values: Any, source: str, target: str) -> Any:
    """Convert as nnbench does. `source` is the type whose range the values may have."""
    if needs_saturation(source, target):
        if source in FLOATS:
            exact = "float64" if target == "s32" or values.dtype.itemsize == 8 else "float32"
            values = library.xp.nan_to_num(library.xp.round(library.cast(values, exact)))
        elif values.dtype.itemsize == 1:  # its own type cannot hold both ends of the other's range
            values = library.cast(values, "int16")
        values = library.xp.clip(values, TYPES[target].least, TYPES[target].greatest)
    return library.cast(values, TYPES[target].numpy_name)


def as_f32(number: float) -> float:
    return c_float(number).value


def concat_piece(library: Library, problem: Concat, source: Any, scale: float) -> Any:
    if scale == 1:
        return converted(library, source, problem.sdt, problem.ddt)
    if "f64" in (problem.sdt, problem.ddt):
        return converted(library, library.cast(source, "float64") * as_f32(scale), "f64", problem.ddt)
    return converted(library, library.cast(source, "float32") * scale, "f32", problem.ddt)


def concat_formula(library: Library, problem: Concat, order: Dims = ()) -> Formula:
    """With an `order`, the arrays have their axes in that order."""
    axis = order.index(problem.axis) if order else problem.axis

    def join(*sources: Any) -> Any:
        scaled = zip(sources, problem.scales, strict=True)
        pieces = [concat_piece(library, problem, source, scale) for source, scale in scaled]
        return library.xp.concatenate(pieces, axis)

    return join


def changes_blocks(problem: Concat) -> bool:
    """Tell whether the problem is a change of layout that strides cannot express."""
    has_blocks = any(spec.layout.blocked for spec in problem.tensors.values())
    return has_blocks and changes_layout(problem) and 0 not in problem.dims


def stored_concat_formula(library: Library, problem: Concat) -> Formula:
    """It takes and returns the tensors as they are stored, with an axis for each block.

    Each step is planned here, as a function of the sources, so that a compiler has only the library's calls to follow.
    """
    xp = library.xp

    def source(number: int) -> Formula:
        scale = problem.scales[number]
        return lambda *sources: concat_piece(library, problem, sources[number], scale)

    def transpose(step: Formula, order: Dims) -> Formula:
        return lambda *sources: xp.moveaxis(step(*sources), order, tuple(range(len(order))))

    def crop(step: Formula, dims: Dims) -> Formula:
        region = tuple(map(slice, dims))
        return lambda *sources: step(*sources)[region]

    def zeros(dims: Dims) -> Formula:
        return lambda *sources: library.cast(library.zeros(sources[0], dims), TYPES[problem.ddt].numpy_name)

    operators = LayoutOperators(
        transpose=transpose,
        reshape=lambda step, dims: lambda *sources: step(*sources).reshape(dims),
        crop=crop,
        concat=lambda steps, axis: lambda *sources: xp.concatenate([step(*sources) for step in steps], axis),
        zeros=zeros,
    )
    order = joining_order(problem)
    sources = enumerate(spec.layout for spec in problem.inputs.values())
    pieces = [unpacked(operators, source(number), layout, order) for number, layout in sources if layout.size]
    formula: Formula = packed(operators, pieces, problem.axis, problem.tensors["dst"].layout, order)
    return formula


def as_stored(tensors: Tensors) -> Tensors:
    return {name: tensor.as_stored() for name, tensor in tensors.items()}


def window_sum(library: Library, problem: Lrn, values: Any, reach: tuple[int, int]) -> Any:
    """Add up shifted slices, which fuse with what is around them. A pooling operator would not."""
    for axis in problem.window_axes:
        padded = library.pad(values, axis, *reach)
        outer_axes = (slice(None),) * axis
        taps = [padded[(*outer_axes, slice(tap, tap + problem.dims[axis]))] for tap in range(sum(reach) + 1)]
        values = sum(taps[1:], taps[0])
    return values


def lrn_formula(library: Library, problem: Lrn) -> Formula:
    xp = library.xp
    scale = problem.alpha / problem.divisor
    below, above = problem.reach

    def base_of(x: Any) -> Any:
        return problem.k + scale * window_sum(library, problem, x * x, (below, above))

    def factor(base: Any) -> Any:
        """Return base ** -beta. The usual powers need only roots."""
        if problem.beta == 0.75:
            root = library.rsqrt(base)
            return root * library.sqrt(root)
        if problem.beta == 0.5:
            return library.rsqrt(base)
        return xp.exp(-problem.beta * xp.log(base))

    def forward(src: Any) -> Any:
        x = library.cast(src, "float32")
        return converted(library, x * factor(base_of(x)), "f32", problem.dt)

    def backward(src: Any, diff_dst: Any) -> Any:
        x = library.cast(src, "float32")
        base = base_of(x)
        scaled = library.cast(diff_dst, "float32") * factor(base)
        # An element lies in the windows of those that its own window, mirrored, holds.
        spread = window_sum(library, problem, scaled * x / base, (above, below))
        return converted(library, scaled - 2 * scale * problem.beta * x * spread, "f32", problem.dt)

    return backward if problem.backward else forward


def product(library: Library, problem: Contract, values: Any) -> Any:
    """PyTorch's takes only one axis."""
    for axis in reversed(problem.axes):
        values = library.xp.prod(values, axis)
    return values


def norm(library: Library, problem: Contract, values: Any) -> Any:
    xp = library.xp
    terms = values * values if problem.power == 2 else xp.abs(values) ** problem.power
    total = xp.sum(terms, problem.axes)
    if problem.alg in LP_NORMS:
        total = xp.clip(total, problem.eps, None) if problem.alg.endswith("max") else total + problem.eps
    return total if "power" in problem.alg else total ** (1 / problem.power)


def reduced(library: Library, problem: Contract, length: int, src: Any) -> tuple[Any, str]:
    """Return the result, and the type whose range it may have."""
    xp = library.xp
    if problem.alg in ("all", "any"):
        return library.cast(getattr(xp, problem.alg)(src != 0, problem.axes), "int8"), "s8"
    if problem.alg in ("max", "min"):
        is_f8 = problem.sdt in F8_TYPES  # PyTorch stores these types, but cannot reduce them
        values = library.cast(src, "float32") if is_f8 else src
        return getattr(xp, f"a{problem.alg}")(values, problem.axes), "f32" if is_f8 else problem.sdt
    is_float = problem.sdt in FLOATS
    if problem.alg in ("sum", "mean"):
        if is_float:
            total = xp.sum(library.cast(src, "float32"), problem.axes)
        else:
            fits = TYPES[problem.sdt].size == 1 and length <= LONGEST_SUM_OF_BYTES
            wide = library.cast(src, "int32" if fits else "int64")
            total = library.cast(xp.sum(wide, problem.axes, dtype=wide.dtype), "float64")
        return (total / length if problem.alg == "mean" else total), "f32"
    values = library.cast(src, "float32" if is_float else "float64")
    return (product if problem.alg == "prod" else norm)(library, problem, values), "f32"


def reduce_and_convert(library: Library, problem: Contract, length: int, src: Any) -> Any:
    result, source_type = reduced(library, problem, length, src)
    return converted(library, result, source_type, problem.ddt).reshape(problem.dst_dims)


def contract_formula(library: Library, problem: Contract) -> Formula:
    decline_if(not problem.axes, "it has no reduction over no axis")
    decline_if(not math.prod(problem.dims), "it has no reduction of an empty tensor")
    return partial(reduce_and_convert, library, problem, problem.length)  # PyTorch 2.11 cannot trace that property
