"""The traits of a problem for which an implementation may refuse it. They are coarse, so that there are few."""

from collections.abc import Iterator
from dataclasses import MISSING, fields
from itertools import combinations
from typing import Any

from nnbench.drivers.base import Problem
from nnbench.drivers.options import ordered_fields

Trait = tuple[str, str]  # what it is a trait of, and the trait
WIDEST_VECTOR = 16


def size_traits(size: int) -> list[str]:
    if size < 2:
        return [str(size)]
    traits = ["above 1", "odd" if size % 2 else "even"]
    return [*traits, "not whole vectors"] if size % WIDEST_VECTOR else traits


def value_traits(value: Any, default: Any, has_few_values: bool) -> Iterator[str]:
    if default is not MISSING:
        yield "default" if value == default else "changed"
    if isinstance(default, tuple) and default and isinstance(default[0], str):  # a list of words, as --with has
        if has_few_values:
            yield from (f"with {word}" for word in value if word not in default)
            yield from (f"without {word}" for word in default if word not in value)
    elif type(value) is int:
        yield from size_traits(value)
    elif isinstance(value, float):
        yield f"{value:.2g}"
    elif has_few_values and value != default:
        yield str(value)
    elif isinstance(value, tuple):
        yield f"{min(len(value), 3)} members"


def field_traits(problem: Problem) -> dict[str, list[Trait]]:
    """By field. The problem need not be valid."""
    found = {}
    for field in ordered_fields(type(problem)):
        synopsis = field.metadata["kind"].synopsis if field.metadata else ""
        has_few_values = synopsis.islower() or "|" in synopsis  # it lists them, and has no placeholder such as TAG
        traits = value_traits(getattr(problem, field.name), field.default, has_few_values)
        found[field.name] = [(field.name, trait) for trait in traits]
    return found


def tensor_traits(problem: Problem) -> Iterator[Trait]:
    specs = problem.tensors.values()
    yield "types", str(len({spec.type for spec in specs}))
    for role, group in ("inputs", problem.inputs), ("outputs", problem.outputs):
        if any(0 in spec.dims for spec in group.values()):
            yield role, "empty"
        if any(spec.layout.padded_dims != spec.dims for spec in group.values()):
            yield role, "padded"
        if any(spec.layout.blocked for spec in group.values()):
            yield role, "blocked"
    for first in list(problem.inputs.values())[:1]:
        yield "rank", str(len(first.dims))
        yield from (("last axis", trait) for size in first.dims[-1:] for trait in size_traits(size))


def traits_of(problem: Problem) -> list[Trait]:
    """Of a valid problem, sorted."""
    found = {trait for traits in field_traits(problem).values() for trait in traits}
    found.update(tensor_traits(problem))
    # Sizes without a default follow one another in a descriptor, so an implementation may take them to be equal.
    sizes = [field.name for field in fields(problem) if field.default is MISSING and field.type is int]
    for first, second in combinations(sizes, 2):
        if getattr(problem, first) != getattr(problem, second):
            found.add((first, f"not {second}"))
    return sorted(found)
