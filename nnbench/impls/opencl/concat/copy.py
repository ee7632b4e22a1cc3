"""What both concat kernels are asked to do."""

from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from nnbench.impls.opencl.indexing import Indexing
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import Layout
from nnbench.tensors.types import TYPES

BITS_AS = {4: "s32", 2: "bf16", 1: "u8"}  # a plain copy is compiled once for each size


class Part(NamedTuple):
    layout: Layout
    start: int = 0  # its first element in the buffer
    scale: float = 1.0


class Copy(NamedTuple):
    """The parts, none of them empty, go one after another along `axis`."""

    src: cl.Buffer
    sdt: str
    parts: list[Part]
    dst: cl.Buffer
    ddt: str
    layout: Layout
    axis: int = 0

    @property
    def positions(self) -> list[int]:
        """Where each part begins on the axis."""
        return [0, *accumulate(part.layout.dims[self.axis] for part in self.parts[:-1])]

    def by_part(self) -> list["Copy"]:
        """A copy for each part, or none where dst has blocks along the axis."""
        layout, copies = self.layout, []
        joined, *blocks = (term for term in layout.terms if term.axis == self.axis)
        for part, position in zip(self.parts, self.positions, strict=True):
            own = joined._replace(extent=part.layout.dims[self.axis])
            terms = tuple(own if term is joined else term for term in layout.terms)
            window = replace(layout, dims=part.layout.dims, terms=terms, offset=layout.offset + position * own.stride)
            copies.append(self._replace(parts=[part], layout=window))
        return [] if blocks else copies

    @property
    def scales(self) -> Array:
        return np.array([part.scale for part in self.parts], np.float32)

    @property
    def indexing(self) -> Indexing:
        return Indexing(self.layout.size, self.parts[-1].start + self.parts[-1].layout.size)

    @property
    def element_size(self) -> int:
        return max(TYPES[self.sdt].size, TYPES[self.ddt].size)

    @property
    def defines(self) -> dict[str, object]:
        plain = self.sdt == self.ddt and all(part.scale == 1 for part in self.parts)
        sdt, ddt = (BITS_AS[self.element_size],) * 2 if plain else (self.sdt, self.ddt)
        types = {"SRC": sdt, "DST": ddt, "PLAIN": plain, "BOTH_S32": self.sdt == self.ddt == "s32"}
        return types | self.indexing.defines
