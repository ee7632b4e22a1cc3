"""Forward LRN across channels, in NumPy: the smallest useful plug-in."""

import numpy as np

import nnbench


def lrn(problem, tensors):
    if problem.backward or problem.alg != "across":
        raise nnbench.Unsupported("only forward, across channels")
    src, dst = tensors["src"], tensors["dst"]
    below, above = problem.reach

    def run():
        x = src.read().astype(np.float32)
        sums = np.zeros_like(x)
        for channel in range(problem.ic):
            sums[:, channel] = np.square(x[:, max(0, channel - below) : channel + above + 1]).sum(1)
        dst.write(x * (problem.k + problem.alpha / problem.ls * sums) ** -problem.beta)

    return run
