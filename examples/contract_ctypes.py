"""Sums from a C library. Build it first: cc -O2 -shared -fPIC row_sums.c -o row_sums.so"""

import ctypes
from pathlib import Path

import nnbench

library = ctypes.CDLL(str(Path(__file__).with_name("row_sums.so")))
library.row_sums.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t

supports = {"contract": {"alg": "sum", "dt": "f32", "stag": "abx", "dtag": "abx", "spad": "none", "dpad": "none"}}


def contract(problem, tensors):
    if problem.kept_axes + problem.axes != tuple(range(len(problem.dims))):
        raise nnbench.Unsupported("only sums over the last axes")
    src = tensors["src"].data
    dst = tensors["dst"].data
    arguments = src.ctypes.data, dst.ctypes.data, dst.size, problem.length
    return lambda: library.row_sums(*arguments)
