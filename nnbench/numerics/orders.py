"""The orders in which a correct kernel may add up a row."""

from collections.abc import Callable

import numpy as np

from nnbench.tensors.arrays import Array

Order = Callable[[np.ufunc, Array], Array]  # reduces the last axis with np.add or np.multiply, in the terms' type
BLOCK = 100
LANES = 16


def in_blocks(operation: np.ufunc, terms: Array, size: int) -> Array:
    """Fill up the last axis with the identity, and split it into blocks of a size."""
    *leading, length = terms.shape
    filling = np.full((*leading, -length % size), operation.identity, terms.dtype)
    return np.concatenate([terms, filling], -1).reshape(*leading, -1, size)


def serial(operation: np.ufunc, terms: Array) -> Array:
    return operation.accumulate(terms, -1, terms.dtype)[..., -1]


def backwards(operation: np.ufunc, terms: Array) -> Array:
    return serial(operation, terms[..., ::-1])


def least_first(operation: np.ufunc, terms: Array) -> Array:
    return serial(operation, np.take_along_axis(terms, np.argsort(np.abs(terms)), -1))


def pairwise(operation: np.ufunc, terms: Array) -> Array:
    while terms.shape[-1] > 1:
        pairs = in_blocks(operation, terms, 2)
        terms = operation(pairs[..., 0], pairs[..., 1])
    return terms[..., 0]


def blocked(operation: np.ufunc, terms: Array) -> Array:
    return serial(operation, serial(operation, in_blocks(operation, terms, BLOCK)))


def by_lanes(operation: np.ufunc, terms: Array) -> Array:
    lanes = in_blocks(operation, terms, LANES).swapaxes(-1, -2)
    return pairwise(operation, serial(operation, lanes))
