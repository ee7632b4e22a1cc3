"""benchdnn's two forms of descriptor: `mb2ic16ih5` and `2x16x5:2x3x5`. Both may end with nNAME."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from nnbench.drivers.options import parse_dims, parse_integer, parse_number, show_number
from nnbench.tensors.layout import Dims


def parse_name(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text


def show_name(name: str) -> str:
    if not name:
        return ""
    return f'_n"{name}"' if parse_name(name) != name else f"_n{name}"


def parse_keyed(text: str, sizes: Sequence[str], numbers: Sequence[str] = ()) -> dict[str, Any]:
    """Return the value of each key that `text` gives, and its `name`."""
    keys = sorted([*sizes, *numbers], key=len, reverse=True)
    pair = re.compile(rf"({'|'.join(keys)})(-?[0-9.]+(?:e[-+]?[0-9]+)?)_?", re.IGNORECASE)
    values: dict[str, Any] = {}
    at = 0
    while found := pair.match(text, at):
        key = found[1].lower()
        at = found.end()
        try:
            values[key] = parse_integer(found[2]) if key in sizes else parse_number(found[2])
        except ValueError as error:
            raise ValueError(f"{key}: {error}") from None
        if values[key] < 0:
            raise ValueError(f"{key} may not be negative")
    if not values or text[at : at + 1] not in ("", "n", "N"):
        raise ValueError(f"at {text[at:]!r}, expected one of {' '.join([*sizes, *numbers])} with a number, or nNAME")
    return values | {"name": parse_name(text[at + 1 :])}


def show_keyed(values: Mapping[str, float]) -> str:
    return "".join(f"{key}{show_number(v) if isinstance(v, float) else v}" for key, v in values.items())


def parse_shapes(text: str) -> tuple[tuple[Dims, ...], str]:
    """Return the shapes and the name. As in benchdnn, a later shape with too few sizes is filled up with ones."""
    sizes, _, name = text.partition("n")
    shapes = [parse_dims(part) for part in sizes.removesuffix("_").split(":")]
    return tuple(shape + (1,) * (len(shapes[0]) - len(shape)) for shape in shapes), parse_name(name)
