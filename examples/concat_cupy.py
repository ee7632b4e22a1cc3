"""Concat in CuPy, which runs on a GPU. It writes the output that it names."""

import cupy

import nnbench


@nnbench.kernel(arrays="cupy", supports={"dt": ["f32", "f16", "s32", "s8", "u8"]})
def concat(problem, sources, dst):
    cupy.concatenate(sources, problem.axis, out=dst)
