"""Memory tags, and the layouts that they give to a shape.

Tags are oneDNN's. A layout is a sum of terms, one for each axis and one for each block. nChw8c of 2x19x3x5 is

    n * 360  +  c // 8 * 120  +  h * 40  +  w * 8  +  c % 8

with c padded from 19 to 24.
"""

import math
import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from nnbench.errors import Invalid

LETTERS = "abcdefghijkl"
MAX_RANK = len(LETTERS)
# A named tag such as nhwc gets the letters a, b, c... from the first of these logical orders that has all its letters.
NAMED_ORDERS = ("ncdhw", "tnc", "ldnc", "ldigo", "oidhw", "goidhw", "bfzyx")
TAG_EXAMPLES = "abx, axb, aBx16b, nchw, nhwc, nChw8c or bfyx"

Dims = tuple[int, ...]


class Term(NamedTuple):
    """Adds `index[axis] // divisor % extent * stride` elements to an address."""

    axis: int
    divisor: int
    extent: int
    stride: int


@dataclass(frozen=True)
class Layout:
    """An element lies at `offset` plus the sum of the terms, which are listed from outermost to innermost.

    Places that the terms reach beyond `dims` are padding, which holds zero.
    Places among the `size` that they never reach are borders, which nobody may touch.
    """

    dims: Dims
    terms: tuple[Term, ...]
    offset: int
    size: int

    @cached_property
    def padded_dims(self) -> Dims:
        sizes = [1] * len(self.dims)
        for term in self.terms:
            sizes[term.axis] *= term.extent
        return tuple(sizes)

    @property
    def blocked(self) -> bool:
        return len(self.terms) > len(self.dims)

    @cached_property
    def bordered(self) -> bool:
        return self.size > math.prod(term.extent for term in self.terms)

    @cached_property
    def logical_terms(self) -> tuple[Term, ...]:
        """The terms sorted by axis, and within an axis from outermost to innermost."""
        # A block of 1 has the same divisor as the term outside it, which the stable sort keeps first.
        return tuple(sorted(self.terms, key=lambda term: (term.axis, -term.divisor)))

    def address(self, index: Dims) -> int:
        """Return where an element lies, counted in elements. loops.py has the same for many at once."""
        return self.offset + sum(index[t.axis] // t.divisor % t.extent * t.stride for t in self.terms)


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def next_power_of_two(count: int) -> int:
    """Returns the least power of two that is not below `count`."""
    return 1 << max(0, count - 1).bit_length()


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple


def show_dims(dims: Dims) -> str:
    return "x".join(map(str, dims))


@lru_cache(maxsize=1024)
def letter_form(tag: str) -> str:
    """Spell a tag with a, b, c...: nChw8c is aBcd8b. Raises ValueError for a malformed one."""
    match = re.fullmatch(r"([a-zA-Z]+)((?:[1-9][0-9]{0,3}[a-z])*)", tag)
    if not match:
        raise ValueError(f"a tag looks like {TAG_EXAMPLES}")
    outer, blocks = match.groups()
    used = set(outer.lower())
    if len(used) < len(outer):
        raise ValueError("a tag names each axis once")
    if {letter.lower() for letter in outer if letter.isupper()} != set(re.findall("[a-z]", blocks)):
        raise ValueError("in a tag each capital letter has a block, and each block a capital letter, as in nChw8c")

    explicit = used - {"x"}  # x stands for all the other axes
    if "X" not in outer and explicit == set(LETTERS[: len(explicit)]):
        return tag
    for order in NAMED_ORDERS:
        if set(order[:2]) <= used <= set(order):
            names = "".join(letter for letter in order if letter in used)
            letters = LETTERS[: len(names)]
            return tag.translate(str.maketrans(names + names.upper(), letters + letters.upper()))
    raise ValueError(f"a tag looks like {TAG_EXAMPLES}")


@lru_cache(maxsize=1024)
def tag_order(tag: str, rank: int) -> tuple[Dims, tuple[tuple[int, int], ...]]:
    """Return the outer axes, and the (axis, size) of each block, both from outermost to innermost."""
    if rank > MAX_RANK:
        raise Invalid(f"rank {rank} is above the limit of {MAX_RANK}")
    letters = letter_form(tag)
    outer = re.split("[0-9]", letters)[0].lower()
    if "x" in outer:
        outer = outer.replace("x", "".join(letter for letter in LETTERS if letter not in outer))
    elif len(outer) != rank:
        raise Invalid(f"tag {tag} has {len(outer)} axes, but the tensor has {rank}")
    # A tag with x fits any rank: the axes that the tensor lacks are left out.
    axes = [LETTERS.index(letter) for letter in outer]
    blocks = [(LETTERS.index(letter), int(size)) for size, letter in re.findall("([0-9]+)([a-z])", letters)]
    return tuple(axis for axis in axes if axis < rank), tuple((axis, size) for axis, size in blocks if axis < rank)


@lru_cache(maxsize=4096)
def make_layout(dims: Dims, tag: str = "abx", border: Dims = (), gap_axis: int | None = None) -> Layout:
    """`border` lies on both sides of each axis, in whole blocks. `gap_axis` has one element added to its stride."""
    axes, blocks = tag_order(tag, len(dims))
    terms = []  # from the innermost outwards
    divisors = [1] * len(dims)
    stride = 1
    offset = 0
    for axis, size in reversed(blocks):
        terms.append(Term(axis, divisors[axis], size, stride))
        divisors[axis] *= size
        stride *= size
    for axis in reversed(axes):
        extent = ceil_div(dims[axis], divisors[axis])
        margin = border[axis] if border else 0
        if axis == gap_axis:
            stride += 1
        terms.append(Term(axis, divisors[axis], extent, stride))
        offset += margin * stride
        stride *= extent + 2 * margin
    return Layout(dims, tuple(reversed(terms)), offset, size=stride)
