"""A concat for a library that has only row-major tensors. Where layouts differ, its own operators convert them."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnbench.drivers.concat.problem import Concat
from nnbench.impls._arrays.staging import Staging, outer_order
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import Dims, Layout, tag_order


class LayoutOperators(NamedTuple):
    transpose: Callable[[Any, Dims], Any]
    reshape: Callable[[Any, Dims], Any]
    crop: Callable[[Any, Dims], Any]  # keeps so many of the first elements of each axis
    concat: Callable[[Sequence[Any], int], Any]
    zeros: Callable[[Dims], Any]


def changes_layout(problem: Concat) -> bool:
    """Tell whether the tensors' layouts differ. Converting them is then part of the problem, and has to be timed."""
    tags = (*problem.source_tags, problem.dtag or problem.followed_tag())
    return len({tag_order(tag, len(problem.dims)) for tag in tags}) > 1


def picked(values: Sequence[int], order: Sequence[int]) -> Dims:
    return tuple(values[index] for index in order)


def stored_shape(layout: Layout) -> Dims:
    return tuple(term.extent for term in layout.terms)


def terms_by_axis(layout: Layout, order: Dims) -> Dims:
    """Return the terms' indices with the axes in that order, and each axis's blocks behind it."""
    return tuple(sorted(range(len(layout.terms)), key=lambda index: order.index(layout.terms[index].axis)))


def transposed(operators: LayoutOperators, values: Any, order: Dims) -> Any:
    return values if order == tuple(sorted(order)) else operators.transpose(values, order)


def unpacked(operators: LayoutOperators, stored: Any, layout: Layout, order: Dims) -> Any:
    """Turn a tensor as it is stored into one without blocks, whose axes are in that order."""
    values = transposed(operators, stored, terms_by_axis(layout, order))
    if layout.blocked:
        values = operators.reshape(values, picked(layout.padded_dims, order))
    if layout.padded_dims != layout.dims:
        values = operators.crop(values, picked(layout.dims, order))
    return values


def packed(operators: LayoutOperators, pieces: list[Any], axis: int, layout: Layout, order: Dims) -> Any:
    """Join the pieces along the axis, and return them as the layout stores them. Their axes are in that order."""
    dims = list(layout.dims)

    def with_padding(parts: list[Any], along: int) -> Any:
        dims[along] = layout.padded_dims[along] - layout.dims[along]
        padding = [operators.zeros(picked(dims, order))] if dims[along] else []
        dims[along] = layout.padded_dims[along]
        return operators.concat([*parts, *padding], order.index(along))

    values = with_padding(pieces, axis)
    for other in order:
        if dims[other] != layout.padded_dims[other]:
            values = with_padding([values], other)
    terms = terms_by_axis(layout, order)
    if layout.blocked:
        values = operators.reshape(values, picked(stored_shape(layout), terms))
    return transposed(operators, values, tuple(np.argsort(terms).tolist()))


def joining_order(problem: Concat) -> Dims:
    """Return the order of axes in which to join. For a dst with blocks it is the one nearest to the largest source."""
    layout = problem.tensors["dst"].layout
    if layout.blocked:
        layout = max(problem.inputs.values(), key=lambda spec: math.prod(spec.dims)).layout
    from_innermost = dict.fromkeys(term.axis for term in reversed(layout.terms))
    return tuple(reversed(from_innermost))


def joined(
    operators: LayoutOperators, problem: Concat, staging: Staging, take: Callable[[Array], Any]
) -> tuple[Any, Array]:
    """Return the result, and the row-major array that it belongs in. `take` makes a source the library's value."""
    tensors = staging.tensors
    names = [name for name, spec in problem.inputs.items() if 0 not in spec.dims] or list(problem.inputs)
    if not changes_layout(problem) or 0 in problem.dims:
        order = outer_order(tensors["dst"])
        *sources, dst = (staging.dense(name, order).transpose(order) for name in (*names, "dst"))
        return operators.concat(list(map(take, sources)), order.index(problem.axis)), dst

    order = joining_order(problem)
    stored = {name: tensor.data.reshape(stored_shape(tensor.layout)) for name, tensor in tensors.items()}
    pieces = [unpacked(operators, take(stored[name]), tensors[name].layout, order) for name in names]
    return packed(operators, pieces, problem.axis, tensors["dst"].layout, order), stored["dst"]
