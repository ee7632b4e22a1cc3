"""Numba's concat, LRN and contract, taking small tensors the ways that they take large ones.

Each input borders on a forbidden page.
"""

import copy
import ctypes
import mmap

import numpy as np

from nnbench.impls.numba import open_device, reorder
from nnbench.impls.numba.concat import concat as plain_concat
from nnbench.impls.numba.concat import shuffle
from nnbench.impls.numba.contract import contract as plain_contract
from nnbench.impls.numba.contract import tables
from nnbench.impls.numba.lrn import lrn as plain_lrn
from nnbench.tensors.layout import round_up

reorder.LLC_BYTES = 1
shuffle.MIN_ELEMENTS = 1
tables.MAX_PREFETCHED_ROW_BYTES = 1
tables.MAX_PREFETCHED_COLUMN_BYTES = 1
tables.gains_by_spreading = lambda chosen, work: chosen.prefetches
PROT_NONE = 0


def fenced(tensor, at_end):
    size = tensor.data.nbytes
    end = mmap.PAGESIZE + round_up(size, mmap.PAGESIZE)
    pages = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
    for fence in 0, end:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + fence), mmap.PAGESIZE, PROT_NONE) == 0
    start = end - size if at_end else mmap.PAGESIZE
    moved = copy.copy(tensor)
    moved.data = pages[start : start + size].view(tensor.dtype)
    return moved


def between_fences(kernel, problem, tensors, device):
    sources = {name: fenced(tensors[name], at_end=index % 2 == 0) for index, name in enumerate(problem.inputs)}
    call = kernel(problem, {**tensors, **sources}, device)
    run = call.run

    def copy_and_run():
        for name, source in sources.items():
            source.data[:] = tensors[name].data
        run()

    call.run = copy_and_run
    return call


def concat(problem, tensors, device):
    return between_fences(plain_concat, problem, tensors, device)


def contract(problem, tensors, device):
    return between_fences(plain_contract, problem, tensors, device)


def lrn(problem, tensors, device):
    return between_fences(plain_lrn, problem, tensors, device)


__all__ = ["concat", "contract", "lrn", "open_device"]
