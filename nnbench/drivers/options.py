"""Options, each declared once: parsing, help and repro lines follow from the declaration."""

import dataclasses
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from nnbench.errors import Unsupported, suggestion
from nnbench.tensors.layout import MAX_RANK, TAG_EXAMPLES, Dims, letter_form, show_dims
from nnbench.tensors.types import TYPES, USUAL_TYPES

BENCHDNN_TYPES = (*TYPES, "f4_e2m1", "e8m0", "s4", "u4")
Values = Mapping[str, Any]  # the options that were set, by field name


def flag_of(name: str) -> str:
    """Spell an option or a driver for the command line. A name that is a keyword of Python ends in an underscore."""
    return "--" + name.rstrip("_").replace("_", "-")


@dataclass(frozen=True)
class Kind:
    """How one kind of value is read and written. `parse` raises a ValueError that says what would be right."""

    synopsis: str
    parse: Callable[[str], Any]
    show: Callable[[Any], str] = str
    samples: tuple[Any, ...] = ()  # what `fuzz` draws beside the default, for a primitive with no fuzzer of its own


@dataclass(frozen=True)
class Option:
    key: str
    kind: Kind
    help: str
    default: Any = None
    sets: tuple[str, ...] = ()  # a shorthand stores into the first of these options and restores the others

    @cached_property
    def flag(self) -> str:
        return flag_of(self.key)

    def spell(self, value: Any) -> str:
        return f"{self.flag}={self.kind.show(value)}"


def option(default: Any, kind: Kind, help: str, fuzz: Sequence[Any] = (), after: str = "") -> Any:
    """Declare a field of a problem as an option. `fuzz` replaces the samples of its kind.

    Options are listed in the order of their fields, unless `after` names an earlier one for this one to follow.
    """
    if fuzz:
        kind = dataclasses.replace(kind, samples=tuple(fuzz))
    return dataclasses.field(default=default, metadata={"kind": kind, "help": help, "after": after})


@cache
def ordered_fields(problem_type: Any) -> tuple[dataclasses.Field[Any], ...]:
    """Return a problem's fields, with each option in the place that it asks for."""
    fields: list[dataclasses.Field[Any]] = []
    for field in dataclasses.fields(problem_type):
        after = field.metadata.get("after")
        fields.insert([earlier.name for earlier in fields].index(after) + 1 if after else len(fields), field)
    return tuple(fields)


@cache
def declared_options(problem_type: Any) -> tuple[Option, ...]:
    fields = ordered_fields(problem_type)
    return tuple(Option(f.name, f.metadata["kind"], f.metadata["help"], f.default) for f in fields if f.metadata)


def choice(*names: str, aliases: Mapping[str, Any] | None = None) -> Kind:
    spellings = {name.lower(): name for name in names} | dict(aliases or {})

    def parse(text: str) -> Any:
        if text.lower() not in spellings:
            raise ValueError(f"expected one of {', '.join(names)}{suggestion(text, names)}")
        return spellings[text.lower()]

    return Kind("|".join(names), parse, samples=names)


def members(names: Sequence[str]) -> Kind:
    """Take any of `names`, joined by +, or `none`. The value lists them in the order of `names`."""
    member = choice(*names).parse

    def parse(text: str) -> tuple[str, ...]:
        chosen = set() if text.lower() == "none" else set(map(member, text.split("+")))
        return tuple(name for name in names if name in chosen)

    return Kind("+".join(names), parse, lambda value: "+".join(value) or "none")


def parse_integer(text: str) -> int:
    if not re.fullmatch("-?[0-9]{1,18}", text):
        raise ValueError("expected a whole number of at most 18 digits")
    return int(text)


def parse_number(text: str) -> float:
    if not re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", text) or math.isinf(float(text)):
        raise ValueError(f"expected a finite number such as 0.5, not {text!r}")
    return float(text)


def show_number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def parse_dims(text: str) -> Dims:
    if re.search("(^|x)-[0-9]", text):
        raise ValueError("a size may not be negative")
    if not re.fullmatch("[0-9]{1,18}(x[0-9]{1,18})*", text.lower()):
        raise ValueError("expected sizes joined by x, such as 2x16x7x7")
    dims = tuple(map(int, text.lower().split("x")))
    if len(dims) > MAX_RANK:
        raise ValueError(f"rank {len(dims)} is above the limit of {MAX_RANK}")
    return dims


def parse_tag(text: str) -> str:
    letter_form(text)
    return text


def joined(kind: Kind, separator: str) -> Kind:
    """Take one or more values of a kind, as a tuple."""
    return Kind(
        f"{kind.synopsis}[{separator}...]",
        lambda text: tuple(map(kind.parse, text.split(separator))),
        lambda values: separator.join(map(kind.show, values)),
    )


_truth = choice("true", "false", aliases={"1": "true", "0": "false"})
BOOLEAN = Kind("true|false", lambda text: _truth.parse(text) == "true", lambda value: str(value).lower(), (True, False))
INTEGER = Kind("N", parse_integer)
NUMBER = Kind("X", parse_number, show_number)
DIMS = Kind("AxB...", parse_dims, show_dims)
TAG = Kind("TAG", parse_tag)
# None follows the sources. benchdnn spells that in two ways.
DST_TAG = Kind("TAG", lambda text: None if text.lower() in ("any", "undef") else parse_tag(text))
TAG_HELP = f"such as {TAG_EXAMPLES}"


def element_type(*names: str) -> Kind:
    """Take one of these types. benchdnn's others are unsupported, and so no mistake."""
    known = choice(*names)

    def parse(text: str) -> str:
        if text.lower() in BENCHDNN_TYPES and text.lower() not in names:
            raise Unsupported(f"data type {text.lower()}")
        return str(known.parse(text))

    return Kind(known.synopsis, parse)


def all_types(*names: str) -> Option:
    help = "The type of every tensor: sets --sdt, and lets --ddt follow."
    return Option("dt", choice(*names), help, sets=("sdt", "ddt"))


TYPE = element_type(*USUAL_TYPES)
