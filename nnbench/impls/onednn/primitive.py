"""oneDNN's memory objects and primitives."""

from collections.abc import Callable, Sequence
from ctypes import Structure, c_int, c_int64, c_void_p
from enum import IntEnum
from functools import partial
from typing import NamedTuple

from nnbench.impls._arrays.staging import Staging
from nnbench.impls.onednn.library import check, create, engine, format_tags, library, stream
from nnbench.tensors.arrays import DTYPES, Array
from nnbench.tensors.layout import LETTERS, MAX_RANK, Dims, Layout
from nnbench.tensors.tensor import aligned_bytes

# dnnl_data_type_t
TYPE_CODES = {"f16": 1, "bf16": 2, "f32": 3, "s32": 4, "s8": 5, "u8": 6, "f64": 7, "f8_e5m2": 9, "f8_e4m3": 10}
DATA_TYPES = {DTYPES[name]: code for name, code in TYPE_CODES.items()}
# dnnl_prop_kind_t
TRAINING = 64
INFERENCE = 96
BACKWARD = 128
# dnnl_query_t
QUERY_EXEC_ARG_MD = 255
NO_ATTRIBUTES = None
DIFF = 128  # added to an Arg, it names that argument's gradient


class Arg(IntEnum):
    """The DNNL_ARG_ macros."""

    SRC = 1
    SRC_ITER = 2
    SRC_ITER_C = 3
    AUGRU_ATTENTION = 4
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
    """dnnl_exec_arg_t"""

    _fields_ = (("arg", c_int), ("memory", c_void_p))


class Memory(NamedTuple):
    descriptor: c_void_p
    data: Array


Arguments = dict[int, Memory]


def describe(array: Array, tag: str = "", dims: Dims = ()) -> c_void_p:
    """Make a memory descriptor for an array. By default it is row-major, and has the array's shape."""
    dims = dims or array.shape
    sizes = (c_int64 * MAX_RANK)(*dims)
    format_tag = format_tags()[tag or LETTERS[: len(dims)]]
    return create("memory_desc_create_with_tag", len(dims), sizes, DATA_TYPES[array.dtype], format_tag)


def memory(array: Array, tag: str = "", dims: Dims = ()) -> Memory:
    return Memory(describe(array, tag, dims), array)


def tag_of(layout: Layout) -> str:
    """Spell a layout as oneDNN does, such as aBcd16b."""
    rank = len(layout.dims)
    outer = layout.terms[:rank]
    blocks = layout.terms[rank:]
    blocked = {block.axis for block in blocks}
    letters = (LETTERS[term.axis].upper() if term.axis in blocked else LETTERS[term.axis] for term in outer)
    return "".join([*letters, *(f"{block.extent}{LETTERS[block.axis]}" for block in blocks)])


def tensor_memory(staging: Staging, name: str) -> Memory:
    """Return the tensor's own memory if oneDNN has a name for its layout, and else a row-major copy."""
    tensor = staging.tensors[name]
    tag = tag_of(tensor.layout)
    if tag in format_tags() and not tensor.layout.bordered:
        return memory(tensor.data, tag, tensor.dims)
    return memory(staging.dense(name))


def preferred_memory(primitive_desc: c_void_p, argument: int) -> Memory:
    """Allocate an argument in the layout that the primitive chose. `primitive_desc` owns its descriptor."""
    descriptor = c_void_p(library().dnnl_primitive_desc_query_md(primitive_desc, QUERY_EXEC_ARG_MD, argument))
    return Memory(descriptor, aligned_bytes(library().dnnl_memory_desc_get_size(descriptor)))


class Primitive:
    """A primitive that is bound to its arguments, and keeps them alive."""

    def __init__(self, primitive_desc: c_void_p, arguments: Arguments) -> None:
        self.arguments = arguments
        self.handle = create("primitive_create", primitive_desc)
        self.memories = [
            create("memory_create", descriptor, engine(), c_void_p(data.ctypes.data))
            for descriptor, data in arguments.values()
        ]
        table = (ExecArg * len(arguments))(*map(ExecArg, arguments, self.memories))
        self.execute = partial(library().dnnl_primitive_execute, self.handle, stream(), len(table), table)
        self.wait = partial(library().dnnl_stream_wait, stream())

    def __call__(self) -> None:
        """This is timed, so all that it needs was looked up beforehand."""
        status = self.execute() or self.wait()
        if status:
            check("primitive_execute", status)


def reordering(source: Memory, target: Memory, attributes: c_void_p | None = NO_ATTRIBUTES) -> Primitive:
    """Return the primitive that copies `source` into `target`."""
    primitive_desc = create(
        "reorder_primitive_desc_create", source.descriptor, engine(), target.descriptor, engine(), attributes
    )
    return Primitive(primitive_desc, {Arg.SRC: source, Arg.DST: target})


def in_order(steps: Sequence[Callable[[], object]]) -> Callable[[], None]:
    def run() -> None:
        for step in steps:
            step()

    return run
