"""Sums from a C library. Build it first: cc -O2 -shared -fPIC row_sums.c -o row_sums.so"""

import ctypes
from pathlib import Path

import nnbench

library = ctypes.CDLL(str(Path(__file__).with_name("row_sums.so")))
library.row_sums.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t


def contract(problem, tensors):
    plain = (problem.alg, problem.sdt, problem.ddt, problem.stag, problem.dtag) == ("sum", "f32", "f32", "abx", None)
    if not plain or problem.spad or problem.dpad or problem.kept_axes + problem.axes != tuple(range(len(problem.dims))):
        raise nnbench.Unsupported("only f32 sums over the last axes of a row-major tensor")
    src, dst = tensors["src"].data, tensors["dst"].data
    arguments = src.ctypes.data, dst.ctypes.data, dst.size, problem.length
    return lambda: library.row_sums(*arguments)
