"""Right reductions: f32 accumulators in many orders."""

from collections.abc import Callable

import numpy as np

from nnbench.drivers.contract.bound import is_exact
from nnbench.drivers.contract.problem import LP_NORMS, Contract
from nnbench.drivers.faults import Compute, Variant, flushed
from nnbench.ref import contract as ref
from nnbench.tensors.arrays import Array, Arrays, convert
from nnbench.tensors.types import FLOATS

Order = Callable[[np.ufunc, Array], Array]  # reduces the last axis, in the type of the terms


def serial(operation: np.ufunc, terms: Array) -> Array:
    return operation.accumulate(terms, -1, terms.dtype)[..., -1]


def in_blocks(operation: np.ufunc, terms: Array, size: int) -> Array:
    """The last axis, filled up with the identity and cut in two."""
    filling = np.full((*terms.shape[:-1], -terms.shape[-1] % size), operation.identity, terms.dtype)
    return np.concatenate([terms, filling], -1).reshape(*terms.shape[:-1], -1, size)


def pairwise(operation: np.ufunc, terms: Array) -> Array:
    while terms.shape[-1] > 1:
        terms = operation(*np.moveaxis(in_blocks(operation, terms, 2), -1, 0))
    return terms[..., 0]


def blocked(operation: np.ufunc, terms: Array) -> Array:
    return serial(operation, serial(operation, in_blocks(operation, terms, 100)))


def by_lanes(operation: np.ufunc, terms: Array) -> Array:
    return pairwise(operation, serial(operation, in_blocks(operation, terms, 16).swapaxes(-1, -2)))


def magnitudes(p: Contract, x: Array) -> Array:
    return x if p.alg in ("sum", "mean", "prod") else np.abs(x) ** p.power


def in_f32(order: Order, to_terms: Callable[[Contract, Array], Array] = magnitudes) -> Compute:
    def compute(p: Contract, inputs: Arrays) -> Arrays:
        terms = to_terms(p, ref.as_rows(p, inputs["src"]).astype(np.float32))
        total = order(np.multiply if p.alg == "prod" else np.add, terms)
        result = total * np.float32(1 / p.length) if p.alg == "mean" else ref.finish(p, total)
        return {"dst": result.reshape(p.dst_dims)}

    return compute


def divided_first(p: Contract, inputs: Arrays) -> Arrays:
    terms = ref.as_rows(p, inputs["src"]).astype(np.float32) / np.float32(p.length)
    return {"dst": serial(np.add, terms).reshape(p.dst_dims)}


def flushing(p: Contract, inputs: Arrays) -> Arrays:
    result = ref.contract(p, {"src": flushed(inputs["src"], p.sdt)})["dst"]
    return {"dst": flushed(convert(result, p.ddt), p.ddt)}


def accumulates(p: Contract) -> bool:
    return not is_exact(p) and p.length > 0


VARIANTS = [
    Variant("a serial f32 sum", in_f32(serial), accumulates),
    Variant("a serial f32 sum from the end", in_f32(lambda add, terms: serial(add, terms[:, ::-1])), accumulates),
    Variant("a pairwise f32 sum", in_f32(pairwise), accumulates),
    Variant("an f32 sum of blocks", in_f32(blocked), accumulates),
    Variant("an f32 sum in 16 lanes", in_f32(by_lanes), accumulates),
    Variant(
        "an f32 sum from the least magnitude up",
        in_f32(lambda add, terms: serial(add, np.take_along_axis(terms, np.argsort(np.abs(terms)), 1))),
        accumulates,
    ),
    Variant(
        "a mean that divides first", divided_first, lambda p: accumulates(p) and p.alg == "mean" and p.sdt in FLOATS
    ),
    Variant(
        "pow as exp of log",
        in_f32(serial, lambda p, x: np.exp(p.p * np.log(np.abs(x)))),
        lambda p: accumulates(p) and p.alg in LP_NORMS and p.p not in (1, 2),
    ),
    Variant("subnormals flushed", flushing, lambda p: {p.sdt, p.ddt} <= {*FLOATS}),
]
