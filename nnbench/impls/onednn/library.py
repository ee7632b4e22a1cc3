"""Finds libdnnl, and calls it. The numbers are those of dnnl_types.h, which are stable within version 3."""

import ctypes
import ctypes.util
import os
import weakref
from contextlib import suppress
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from itertools import count, takewhile
from pathlib import Path

from nnbench.errors import Unavailable, Unsupported

REMEDY = "install oneDNN 3 (conda install -c conda-forge onednn), or set NNBENCH_ONEDNN to the path of libdnnl"
UNIMPLEMENTED = 3  # dnnl_status_t
CPU = 1  # dnnl_engine_kind_t
IN_ORDER = 1  # dnnl_stream_flags_t


def load_cpp_runtime() -> None:
    """A libdnnl may need the newer C++ runtime beside it. Once NumPy has loaded the system's, it is too late."""
    path = os.environ.get("NNBENCH_ONEDNN")
    if path:
        with suppress(OSError):
            ctypes.CDLL(str(Path(path).parent / "libstdc++.so.6"))


@cache
def library() -> ctypes.CDLL:
    path = os.environ.get("NNBENCH_ONEDNN") or ctypes.util.find_library("dnnl")
    if not path:
        raise Unavailable(f"libdnnl was not found; {REMEDY}")
    try:
        dnnl = ctypes.CDLL(path)
        dnnl.dnnl_version.restype = POINTER(c_int * 3)
    except (OSError, AttributeError) as error:
        raise Unavailable(f"{error}; {REMEDY}") from None
    if (major := dnnl.dnnl_version().contents[0]) != 3:
        raise Unavailable(f"{path} is oneDNN {major}; {REMEDY}")
    dnnl.dnnl_status2str.restype = dnnl.dnnl_fmt_tag2str.restype = c_char_p
    dnnl.dnnl_primitive_desc_query_md.restype = c_void_p
    dnnl.dnnl_memory_desc_get_size.restype = c_size_t
    return dnnl


def version() -> tuple[int, ...]:
    return tuple(library().dnnl_version().contents)


def check(function: str, status: int) -> None:
    if status == UNIMPLEMENTED:
        raise Unsupported(f"oneDNN has no such {function.partition('_')[0]} on this processor")
    if status:
        raise RuntimeError(f"dnnl_{function} gave {library().dnnl_status2str(status).decode()}")


def invoke(function: str, *arguments: object) -> None:
    check(function, getattr(library(), f"dnnl_{function}")(*arguments))


def create(function: str, *arguments: object) -> c_void_p:
    """Calls a function that makes an object, which is destroyed with the handle."""
    handle = c_void_p()
    invoke(function, byref(handle), *arguments)
    kind = "primitive_desc" if "primitive_desc" in function else function.partition("_create")[0]
    weakref.finalize(handle, invoke, f"{kind}_destroy", c_void_p(handle.value)).atexit = False
    return handle


@cache
def engine() -> c_void_p:
    return create("engine_create", CPU, c_size_t(0))


@cache
def stream() -> c_void_p:
    return create("stream_create", engine(), IN_ORDER)


@cache
def format_tags() -> dict[str, int]:
    """The layouts that oneDNN has names for, such as aBcd16b, and any."""
    names = (library().dnnl_fmt_tag2str(tag).decode() for tag in count())
    return {name: tag for tag, name in enumerate(takewhile(lambda name: name != "format_tag_last", names))}
