"""Forward LRN in Numba, with a real bug that docs/tutorial.md finds and mends."""

import numba
import numpy as np

import nnbench


@numba.njit(error_model="numpy")
def normalise(x, y, reach, scale, beta, k):
    images, channels, pixels = x.shape
    for n in range(images):
        for p in range(pixels):
            total = np.float32(0)
            for c in range(min(reach, channels)):
                total += x[n, c, p] * x[n, c, p]
            for c in range(channels):
                if c + reach < channels:
                    total += x[n, c + reach, p] * x[n, c + reach, p]
                if c > reach:
                    total -= x[n, c - reach - 1, p] * x[n, c - reach - 1, p]
                y[n, c, p] = x[n, c, p] * (k + scale * total) ** -beta


def lrn(problem, tensors):
    src, dst = tensors["src"], tensors.get("dst")
    if problem.backward or problem.alg != "across" or problem.dt != "f32" or problem.ls % 2 == 0:
        raise nnbench.Unsupported("only forward f32, across channels, with an odd window")
    if problem.tag not in ("abx", "nchw"):
        raise nnbench.Unsupported("only nchw")
    shape = (problem.mb, problem.ic, int(np.prod(src.dims[2:])))
    x, y = src.data.reshape(shape), dst.data.reshape(shape)
    return lambda: normalise(x, y, problem.ls // 2, problem.alpha / problem.ls, problem.beta, problem.k)
