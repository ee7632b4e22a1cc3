"""What a source file is told of a problem, in any language. docs/source-files.md lists it."""

import math
import re
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

from nnbench.drivers.base import Problem
from nnbench.drivers.options import NUMBER
from nnbench.tensors.layout import Layout
from nnbench.tensors.spec import TensorSpec

DERIVED = ("backward", "reach", "divisor", "directions", "length", "scales")  # properties that some problems have
NO_CONSTANTS = ("name", "shapes", "dims", "dst_dims", "attr_scales")  # fields that other macros stand for

Numbers = dict[str, int | float]


def flag_name(name: str, word: str) -> str:
    """A choice such as tanh-approx has an underscore for what a name in C cannot hold."""
    return f"{name}_{re.sub('[^A-Z0-9]', '_', word.upper())}"


def numbers_in(name: str, value: Any) -> Iterator[tuple[str, int | float]]:
    """A word gives a flag. The members of a tuple are numbered, unless they are words of a set."""
    if isinstance(value, int | float):
        yield name, value
    elif isinstance(value, str):
        yield flag_name(name, value), 1
    elif hasattr(value, "_fields"):
        for field, member in zip(value._fields, value, strict=True):
            yield from numbers_in(name if field == "name" else f"{name}_{field.upper()}", member)
    elif isinstance(value, tuple):
        for number, member in enumerate(value):
            yield from numbers_in(name if isinstance(member, str) else f"{name}{number}", member)


def problem_numbers(problem: Problem) -> Numbers:
    numbers: Numbers = {}
    for field in fields(problem):
        name = field.name.rstrip("_").upper()
        kind = field.metadata.get("kind")
        if kind and "|" in kind.synopsis and isinstance(field.default, str):  # so that `if` can test every choice
            numbers |= {flag_name(name, word): 0 for word in kind.synopsis.split("|")}
        value = getattr(problem, field.name)
        is_real = isinstance(field.default, float) or (kind and kind.parse is NUMBER.parse)
        if is_real and value is not None:  # or the default 2 would make 1 / SCALE a division of integers
            value = float(value)
        if field.name not in NO_CONSTANTS:
            numbers.update(numbers_in(name, value))
    for name in DERIVED:
        numbers.update(numbers_in(name.upper(), getattr(problem, name, None)))
    return numbers


def tensor_numbers(name: str, spec: TensorSpec) -> Numbers:
    layout = spec.layout
    sizes = {"RANK": len(spec.dims), "COUNT": math.prod(spec.dims), "SIZE": layout.size, "BYTES": spec.stored_bytes}
    sizes |= {f"DIM{axis}": size for axis, size in enumerate(spec.dims)}
    sizes |= {f"PADDED{axis}": size for axis, size in enumerate(layout.padded_dims)}
    return {f"{name.upper()}_{key}": size for key, size in sizes.items()}


def constants(problem: Problem) -> Numbers:
    numbers = problem_numbers(problem)
    for name, spec in problem.tensors.items():
        numbers |= tensor_numbers(name, spec)
    return numbers


def literal(value: int | float) -> str:
    if not isinstance(value, float):
        return f"({int(value)})"
    if math.isinf(value):  # INFINITY would need a header
        return f"({math.copysign(1, value)}f / 0.0f)"
    return f"({value!r}f)"


def address(layout: Layout, indices: list[str]) -> str:
    """The outermost term of an axis is not wrapped, so that an index out of range goes out of range."""
    parts = [str(layout.offset)]
    seen = set()
    for term in layout.terms:
        digit = f"(long)({indices[term.axis]})"
        if term.divisor > 1:
            digit += f" / {term.divisor}"
        if term.axis in seen:
            digit += f" % {term.extent}"
        parts.append(f"{digit} * {term.stride}")
        seen.add(term.axis)
    return f"({' + '.join(parts)})"


def tensor_macros(name: str, spec: TensorSpec) -> dict[str, str]:
    dims = [max(1, size) for size in spec.dims]
    upper = name.upper()
    computed = "double" if spec.type == "f64" else "float"
    indices = [f"i{axis}" for axis in range(len(dims))]
    digits = [f"(n) / {math.prod(dims[axis + 1 :])} % {size}" for axis, size in enumerate(dims)]
    return {
        f"{name}_t": f"NNBENCH_STORED({spec.type})",
        f"{upper}_TYPE": spec.type,
        f"{upper}_AT({', '.join(indices)})": address(spec.layout, indices),
        f"{upper}_NTH(n)": f"{upper}_AT({', '.join(digits)})",
        # The parameters end in an underscore, since a tensor may be named value.
        f"{upper}_LOAD(at_)": f"NNBENCH_LOAD({spec.type}, {name} + (at_))",
        f"{upper}_STORE(at_, value_)": f"NNBENCH_STORE({spec.type}, ({computed})(value_), {name} + (at_))",
    }


def header(problem: Problem, address_space: str = "") -> str:
    """Each language defines NNBENCH_STORED, NNBENCH_LOAD and NNBENCH_STORE, which these macros use."""
    macros = {name: literal(value) for name, value in constants(problem).items()}
    for name, spec in problem.tensors.items():
        macros |= tensor_macros(name, spec)
    parameters = [
        f"{name}_t *{name}" if name in problem.outputs else f"const {name}_t *{name}" for name in problem.tensors
    ]
    macros["TENSORS"] = ", ".join(f"{address_space} {parameter}" for parameter in parameters)
    return "".join(f"#define {name} {text}\n" for name, text in macros.items())
