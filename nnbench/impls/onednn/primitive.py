"""oneDNN's memory objects and primitives."""

from ctypes import Structure, c_int, c_int64, c_void_p
from enum import IntEnum
from functools import partial
from typing import NamedTuple

from nnbench.impls._peers.staging import Staging
from nnbench.impls.onednn.library import check, create, engine, format_tags, library, stream
from nnbench.tensors.arrays import DTYPES, Array
from nnbench.tensors.layout import LETTERS, MAX_RANK, Dims, Layout
from nnbench.tensors.tensor import aligned_bytes

DATA_TYPES = {DTYPES[name]: code for code, name in enumerate(("f16", "bf16", "f32", "s32", "s8", "u8"), 1)}
TRAINING, INFERENCE = 64, 96  # dnnl_prop_kind_t
ARGUMENT_DESCRIPTOR = 255  # dnnl_query_t


class Arg(IntEnum):
    SRC = 1
    SRC_ITER = 2
    SRC_ITER_C = 3
    DST = 17
    DST_ITER = 18
    DST_ITER_C = 19
    WEIGHTS_LAYER = 33
    WEIGHTS_ITER = 34
    WEIGHTS_PEEPHOLE = 35
    WEIGHTS_PROJECTION = 36
    BIAS = 41
    WORKSPACE = 64
    DIFF_SRC = 129
    DIFF_DST = 145
    MULTIPLE_SRC = 1024
    ATTR_SCALES = 4096


class ExecArg(Structure):
    _fields_ = (("arg", c_int), ("memory", c_void_p))


class Memory(NamedTuple):
    descriptor: c_void_p
    data: Array


Arguments = dict[int, Memory]


def describe(array: Array, tag: str = "", dims: Dims = ()) -> c_void_p:
    """By default row-major, and of the array's shape."""
    dims = dims or array.shape
    sizes, layout = (c_int64 * MAX_RANK)(*dims), format_tags()[tag or LETTERS[: len(dims)]]
    return create("memory_desc_create_with_tag", len(dims), sizes, DATA_TYPES[array.dtype], layout)


def memory(array: Array, tag: str = "", dims: Dims = ()) -> Memory:
    return Memory(describe(array, tag, dims), array)


def tag_of(layout: Layout) -> str:
    outer, blocks = layout.terms[: len(layout.dims)], layout.terms[len(layout.dims) :]
    blocked = {block.axis for block in blocks}
    letters = (LETTERS[term.axis].upper() if term.axis in blocked else LETTERS[term.axis] for term in outer)
    return "".join([*letters, *(f"{block.extent}{LETTERS[block.axis]}" for block in blocks)])


def tensor_memory(staging: Staging, name: str) -> Memory:
    """The tensor itself, if oneDNN has a name for its layout."""
    tensor = staging.tensors[name]
    tag = tag_of(tensor.layout)
    if tag in format_tags() and not tensor.layout.bordered:
        return memory(tensor.data, tag, tensor.dims)
    return memory(staging.dense(name))


def wanted_by(description: c_void_p, argument: Arg) -> Memory:
    """New memory, in the layout that a primitive has chosen. It is valid as long as the description."""
    descriptor = c_void_p(library().dnnl_primitive_desc_query_md(description, ARGUMENT_DESCRIPTOR, argument))
    return Memory(descriptor, aligned_bytes(library().dnnl_memory_desc_get_size(descriptor)))


class Primitive:
    """Bound to its arguments, which it keeps alive."""

    def __init__(self, description: c_void_p, arguments: Arguments) -> None:
        self.arguments, self.handle = arguments, create("primitive_create", description)
        self.memories = [
            create("memory_create", descriptor, engine(), c_void_p(data.ctypes.data))
            for descriptor, data in arguments.values()
        ]
        table = (ExecArg * len(arguments))(*map(ExecArg, arguments, self.memories))
        self.execute = partial(library().dnnl_primitive_execute, self.handle, stream(), len(table), table)
        self.wait = partial(library().dnnl_stream_wait, stream())

    def __call__(self) -> None:
        """This is timed, so all that it needs was looked up beforehand."""
        if status := self.execute() or self.wait():
            check("primitive_execute", status)


def reorder(source: Memory, target: Memory) -> Memory:
    ends = source.descriptor, engine(), target.descriptor, engine()
    Primitive(create("reorder_primitive_desc_create", *ends, None), {Arg.SRC: source, Arg.DST: target})()
    return target
