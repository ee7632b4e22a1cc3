"""A plug-in for the primitives of softmax.py and layer_norm.py."""

import numpy as np


def softmax(problem, tensors):
    @np.errstate(all="ignore")
    def run():
        x = tensors["src"].read().astype(np.float32)
        weights = np.exp(x - x.max(problem.axis, keepdims=True, initial=-np.inf))
        tensors["dst"].write(weights / weights.sum(problem.axis, keepdims=True))

    return run


def layer_norm(problem, tensors):
    gamma = tensors["gamma"].read().astype(np.float32) if problem.affine else 1
    beta = tensors["beta"].read().astype(np.float32) if problem.affine else 0
    width = np.float32(problem.dims[-1])

    @np.errstate(all="ignore")
    def run():
        x = tensors["src"].read().astype(np.float32)
        centred = x - x.sum(-1, keepdims=True) / width
        variance = np.square(centred).sum(-1, keepdims=True) / width
        tensors["dst"].write(centred / np.sqrt(variance + problem.eps) * gamma + beta)

    return run
