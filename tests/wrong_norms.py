"""Softmaxes and layer norms in NumPy that each have one mistake. Each takes f32 rows, and works along the last axis."""

import ml_dtypes
import numpy as np


def through(x, type):
    return x.astype(type).astype(np.float32)


def row_sum(x):
    return x.sum(-1, keepdims=True)


def row_max(x):
    return x.max(-1, keepdims=True)


def sum_in(type):
    return lambda x: np.add.accumulate(x.astype(type), -1)[..., -1:].astype(np.float32)


def softmax(shift=row_max, exp=np.exp, total=row_sum):
    def compute(x):
        weights = exp(x - shift(x))
        return weights / total(weights)

    return compute


def online_softmax_without_rescaling(x):
    """The sum of earlier blocks keeps the maximum that they had."""
    blocks = np.split(x, range(256, x.shape[-1], 256), -1)
    maxima = np.maximum.accumulate([row_max(block) for block in blocks])
    total = sum(row_sum(np.exp(block - top)) for block, top in zip(blocks, maxima, strict=True))
    return np.exp(x - maxima[-1]) / total


def exp_by_exponent_bits(x):
    """Schraudolph's, which is linear between powers of two."""
    y = x * np.float32(np.log2(np.e))
    return np.where(y < -126, 0, np.exp2(np.floor(y)) * (1 + y - np.floor(y)))


SOFTMAXES = {
    "the shift is missing": softmax(shift=lambda x: 0),
    "the max starts at 0": softmax(shift=lambda x: np.maximum(row_max(x), 0)),
    "the max starts at -1e30": softmax(shift=lambda x: np.maximum(row_max(x), np.float32(-1e30))),
    "the max skips the last element": softmax(shift=lambda x: row_max(x[..., :-1])),
    "the max skips lane 5 of 16": softmax(shift=lambda x: row_max(np.delete(x, np.s_[5::16], -1))),
    "the shift is the first row's max": softmax(shift=lambda x: x[0].max()),
    "the sum is kept in f16": softmax(total=sum_in(np.float16)),
    "the sum skips its last element": softmax(total=lambda x: row_sum(x[..., :-1])),
    "the sum counts lanes of padding": softmax(total=lambda x: row_sum(x) + np.float32(-x.shape[-1] % 16)),
    "the argument of exp is clamped at -20": softmax(exp=lambda x: np.exp(np.maximum(x, -20))),
    "exp is linear between powers of two": softmax(exp=exp_by_exponent_bits),
    "blocks are not rescaled": online_softmax_without_rescaling,
    "NaN is skipped": lambda x: softmax()(np.where(np.isnan(x), -np.inf, x)),
}


def row_mean(x):
    return x.mean(-1, keepdims=True)


def two_pass(x, mean):
    return row_mean(np.square(x - mean))


def layer_norm(mean=row_mean, variance=two_pass, deviation=lambda v, eps: np.sqrt(v + eps), finish=None):
    def compute(x, gamma, beta, eps):
        centre = mean(x)
        y = (x - centre) / deviation(variance(x, centre), np.float32(eps))
        return finish(y, gamma, beta) if finish else y * gamma + beta

    return compute


def narrow_mean(x):
    return sum_in(ml_dtypes.bfloat16)(x) / x.shape[-1]


LAYER_NORMS = {
    "the variance is mean(x^2) - mean^2": layer_norm(variance=lambda x, m: np.maximum(row_mean(x * x) - m * m, 0)),
    "the variance is divided by n - 1": layer_norm(variance=lambda x, m: row_sum((x - m) ** 2) / (x.shape[-1] - 1)),
    "the variance skips its last element": layer_norm(
        variance=lambda x, m: row_sum((x - m)[..., :-1] ** 2) / x.shape[-1]
    ),
    "the variance counts lanes of padding": layer_norm(
        variance=lambda x, m: two_pass(x, m) + m * m * (-x.shape[-1] % 16) / x.shape[-1]
    ),
    "squares are taken in f16": layer_norm(variance=lambda x, m: row_mean(through((x - m) ** 2, np.float16))),
    "the mean is not subtracted": layer_norm(mean=lambda x: np.float32(0)),
    "the mean skips its first element": layer_norm(mean=lambda x: row_sum(x[..., 1:]) / x.shape[-1]),
    "the mean is summed in bf16": layer_norm(mean=narrow_mean),
    "eps is added to the root": layer_norm(deviation=lambda v, eps: np.sqrt(v) + eps),
    "eps is left out": layer_norm(deviation=lambda v, eps: np.sqrt(v)),
    "eps is a floor": layer_norm(deviation=lambda v, eps: np.sqrt(np.maximum(v, eps))),
    "eps is fixed at 1e-6": layer_norm(deviation=lambda v, eps: np.sqrt(v + np.float32(1e-6))),
    "beta is added before gamma": layer_norm(finish=lambda y, gamma, beta: (y + beta) * gamma),
}
