"""What both concat kernels work on."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from nnbench.impls.opencl.indexing import Indexing
from nnbench.impls.opencl.knobs import Facts
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import Layout
from nnbench.tensors.loops import axis_slices
from nnbench.tensors.types import TYPES

TYPE_OF_SIZE = {8: "s64", 4: "s32", 2: "bf16", 1: "u8"}  # a copy of bits is compiled only once for each size


class Source(NamedTuple):
    layout: Layout
    start: int = 0  # its first element in the buffer
    scale: float = 1.0


class Copy(NamedTuple):
    """The sources all lie in the buffer `src`, and none is empty. They follow one another along `axis` of dst."""

    src: cl.Buffer
    sdt: str
    sources: list[Source]
    dst: cl.Buffer
    ddt: str
    layout: Layout  # of dst
    axis: int = 0
    pack: int = 1  # neighbouring elements that the kernel moves as one; above 1 only in a copy of bits

    @property
    def positions(self) -> list[int]:
        """The index on the axis at which each source begins."""
        return [0, *accumulate(source.layout.dims[self.axis] for source in self.sources[:-1])]

    def split_by_source(self) -> list["Copy"]:
        """Returns a copy for each source, into its own slice of dst, or none if dst has blocks along the axis."""
        slices = axis_slices(self.layout, self.axis, [source.layout.dims[self.axis] for source in self.sources])
        return [self._replace(sources=[source], layout=own) for source, own in zip(self.sources, slices, strict=False)]

    @property
    def scales(self) -> Array:
        return np.array([source.scale for source in self.sources], np.float32)

    @property
    def indexing(self) -> Indexing:
        last = self.sources[-1]
        return Indexing(self.layout.size, last.start + last.layout.size)

    @property
    def element_size(self) -> int:
        """The bytes of the larger of the two types, or of a pack."""
        return self.pack * max(TYPES[self.sdt].size, TYPES[self.ddt].size)

    @property
    def facts(self) -> Facts:
        """The facts of the shape that the rules of every concat kernel may test."""
        elements = self.layout.size // self.pack
        return {"elements": elements, "size": self.element_size, "bytes": elements * self.element_size}

    @property
    def copies_bits(self) -> bool:
        return self.sdt == self.ddt and all(source.scale == 1 for source in self.sources)

    @property
    def defines(self) -> dict[str, object]:
        """The defines of convert.cl."""
        return {
            "SRC": TYPE_OF_SIZE[self.element_size] if self.copies_bits else self.sdt,
            "DST": TYPE_OF_SIZE[self.element_size] if self.copies_bits else self.ddt,
            "BIT_COPY": self.copies_bits,
            "SRC_IS_S32": self.sdt == "s32" and not self.copies_bits,
            "DST_IS_S32": self.ddt == "s32" and not self.copies_bits,
            **self.indexing.defines,
        }
