"""What a kernel may state of its accuracy and needs, as text. docs/accuracy.md tells what each allowance widens."""

import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from nnbench.errors import suggestion

Allowances = tuple[str, ...]  # such as ("pow:0.0001", "running-sum"); sorted, and each once
MOST_BYTES = 4096
EXAMPLE = "running-sum+pow:1e-4"
A_BUG = "a bug, which no allowance explains"
# The cause of a mismatch for which the search for allowances ran out of time. It must not be called a bug.
UNDECIDED = "too large to try allowances on"


class Argument(NamedTuple):
    """What follows an allowance's colon."""

    description: str
    canonical: Callable[[str], str | None]  # gives None for a bad one, or raises ValueError


def canonical_error(text: str) -> str | None:
    return repr(float(text)) if 0 < float(text) < 1 else None


def canonical_bytes(text: str) -> str | None:
    return str(int(text)) if 0 < int(text) <= MOST_BYTES else None


def canonical_alignment(text: str) -> str | None:
    return canonical_bytes(text) if int(text).bit_count() == 1 else None


def one_of(*types: str) -> Argument:
    return Argument(" or ".join(types), lambda text: text if text in types else None)


ERROR = Argument("an error above 0 and below 1, such as 1e-4", canonical_error)
ARGUMENTS: dict[str, Argument | None] = {
    "activations": ERROR,
    "pow": ERROR,
    "pow-by-cube": None,
    "products": one_of("tf32", "bf16", "f16"),
    "accumulate": one_of("f16", "bf16"),
    "intermediates": None,
    "running-sum": None,
    "finite": None,
    "flush": None,
    "truncate": None,
    "wrap": None,
    "saturate": None,
    "ints-as-f32": None,
    "saturate-pairs": None,
    "row-shares": None,
    "aligned": Argument(f"a power of two up to {MOST_BYTES}", canonical_alignment),
    "overread": Argument(f"a number of bytes from 1 to {MOST_BYTES}", canonical_bytes),
}


def parse_allowance(text: str) -> str:
    name, colon, value = (part.strip() for part in text.lower().partition(":"))
    if name not in ARGUMENTS:
        raise ValueError(f"{text!r} is no allowance{suggestion(name, ARGUMENTS)}; there are {', '.join(ARGUMENTS)}")
    argument = ARGUMENTS[name]
    if argument is None:
        if colon:
            raise ValueError(f"{name} takes no value")
        return name
    with suppress(ValueError):
        canonical = argument.canonical(value)
        if canonical:
            return f"{name}:{canonical}"
    raise ValueError(f"{name} needs a colon and then {argument.description}")


def parse_allowances(text: object) -> Allowances:
    """Raises ValueError, which names the bad one."""
    if not isinstance(text, str):
        raise ValueError(f'expected a string such as "{EXAMPLE}"')
    return merged(map(parse_allowance, re.split("[+,]", text))) if text.strip() else ()


def kind_of(allowance: str) -> str:
    """Return what stands before the colon."""
    return allowance.partition(":")[0]


def name_and_amount(allowance: str) -> tuple[str, float]:
    """One that has no number, such as products:tf32, is a name as a whole."""
    name, _, amount = allowance.partition(":")
    with suppress(ValueError):
        return name, float(amount)
    return allowance, 0.0


def names_of(allowances: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({name_and_amount(allowance)[0] for allowance in allowances}))


def merged(allowances: Iterable[str]) -> Allowances:
    """Each once, with the greatest of its numbers."""
    ascending = sorted(allowances, key=name_and_amount)
    return tuple({name_and_amount(allowance)[0]: allowance for allowance in ascending}.values())


def amount_of(name: str, allowances: Iterable[str]) -> float:
    """Return the number of an allowance such as pow:E, or 0 if it is not among them."""
    return max((amount for other, amount in map(name_and_amount, allowances) if other == name), default=0.0)


def bytes_of(name: str, allowances: Iterable[str]) -> int:
    return math.floor(amount_of(name, allowances))


def types_of(kind: str, allowances: Iterable[str]) -> list[str]:
    """Return the types of allowances such as products:tf32."""
    return [allowance.partition(":")[2] for allowance in allowances if kind_of(allowance) == kind]


def allow_option(allowances: Iterable[str]) -> str:
    return f"--allow={'+'.join(merged(allowances))}"
