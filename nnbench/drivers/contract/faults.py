"""The planted faults of a reduction, and the problems to which each applies."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from nnbench.drivers.contract.faulty_rows import (
    BLOCK,
    appending,
    by_blocks,
    dropping,
    finishing,
    first_near_the_greatest,
    from_rows,
    last_row_short,
    nan_lost,
    narrow_accumulator,
    narrow_block_sums,
    reading,
    reduced,
    storing,
    totals,
)
from nnbench.drivers.contract.operands import after_post_ops
from nnbench.drivers.contract.post_op_faults import POST_OP_FAULTS, as_far_as_visible, post_op_probes
from nnbench.drivers.contract.problem import ALGORITHMS, LP_NORMS, Contract
from nnbench.drivers.contract.variants import finish, has_post_ops
from nnbench.drivers.faults import Compute, Fault, Probe, Rule, as_if_plain, normal_inputs, reference, with_options
from nnbench.numerics.rounding import rounded, shortened, truncated, wrapped
from nnbench.tensors.arrays import Arrays
from nnbench.tensors.types import FLOATS, TYPES

EXTREMES = ("max", "min")
TRUTHS = ("all", "any")
SUMS = ("sum", "mean", "l1")


def probes(problem: Contract, rng: Generator) -> Iterator[Probe]:
    """A sum shows which elements go into which result."""
    if problem.attr_post_ops:
        yield from post_op_probes(problem, rng)
        return
    yield problem.replace(alg="sum", sdt="f32", ddt="f32"), normal_inputs(problem, rng)


def conventions(problem: Contract) -> Iterator[Contract]:
    return (problem.replace(alg=alg) for alg in ALGORITHMS if alg not in LP_NORMS or problem.alg in LP_NORMS)


def sums_widely(p: Contract) -> bool:
    return p.alg in SUMS and floats(p) and {p.sdt, p.ddt} <= {"f32", "bf16"}


def integer_product(p: Contract) -> bool:
    return p.alg == "prod" and p.sdt not in FLOATS and p.length > 10


def padded_length(p: Contract) -> int:
    return math.prod(p.inputs["src"].layout.padded_dims[axis] for axis in p.axes)


def longer_than(length: int, *algs: str) -> Rule:
    return lambda p: p.length > length and p.alg in (algs or ALGORITHMS)


def counts_each(p: Contract) -> bool:
    """Tell whether it matters how often an element is taken."""
    return p.alg not in (*EXTREMES, *TRUTHS) and p.length > 0


def adds(p: Contract) -> bool:
    return counts_each(p) and p.alg != "prod"


def floats(p: Contract) -> bool:
    return p.sdt in FLOATS and p.ddt in FLOATS and p.length > 0


def has_infinity(p: Contract) -> bool:
    return floats(p) and "f8_e4m3" not in (p.sdt, p.ddt)


def zero_can_win(p: Contract) -> bool:
    return p.length > 0 and (p.alg == "min" or (p.alg == "max" and "u8" not in (p.sdt, p.ddt)))


def has_negatives(p: Contract) -> bool:
    return p.sdt != "u8" and p.length > 0


def can_overflow(p: Contract) -> bool:
    return (
        p.alg in ("sum", "l1", "prod")
        and p.ddt not in FLOATS
        and p.length > 1
        and TYPES[p.sdt].greatest >= TYPES[p.ddt].greatest
    )


def over_last_axes(p: Contract, inputs: Arrays) -> Arrays:
    results = reduced(p, inputs["src"].reshape(math.prod(p.dst_dims), p.length))
    return {"dst": after_post_ops(p, results.reshape(p.dst_dims), inputs)}


def by_rule(kind: str, name: str, compute: Compute, when: Rule) -> Fault:
    """Make a fault whose rule alone says where it applies, unless there are post-ops that could hide it."""
    return Fault(kind, name, compute, when, probed=has_post_ops)


REDUCTION_FAULTS = [
    by_rule("TAIL", "the last element is dropped", dropping(lambda n: n - 1), longer_than(0)),
    by_rule("TAIL", "the first element is dropped", dropping(lambda n: 0), longer_than(1)),
    by_rule("TAIL", "the middle element is dropped", dropping(lambda n: n // 2), longer_than(2)),
    by_rule("TAIL", "an element at no special place is dropped", dropping(lambda n: n * 5 // 7), longer_than(4)),
    by_rule(
        "TAIL", "the last partial vector is dropped", dropping(lambda n: np.s_[n // 16 * 16 :]), lambda p: p.length % 16
    ),
    by_rule("TAIL", "lane 5 of 16 is dropped", dropping(lambda n: np.s_[5::16]), longer_than(5)),
    by_rule("TAIL", "the last result lacks its last element", from_rows(last_row_short), longer_than(0)),
    by_rule("TAIL", "the last element counts twice", reading(lambda p, x: np.hstack([x, x[:, -1:]])), counts_each),
    by_rule(
        "TAIL",
        "the last vector overlaps the one before",
        reading(lambda p, x: np.hstack([x[:, : p.length // 8 * 8], x[:, -8:]])),
        lambda p: counts_each(p) and p.length > 8 and p.length % 8,
    ),
    by_rule("LIMIT", "only the first 1024 elements count", dropping(lambda n: np.s_[1024:]), longer_than(1024)),
    Fault("DIM", "the last axes are reduced instead", over_last_axes),
    Fault(
        "LAYOUT",
        "src is read as if plain",
        lambda p, x: reference(p, x | {"src": as_if_plain(x["src"], p.inputs["src"])}),
    ),
    by_rule("INIT", "max and min start from 0", appending(lambda p: 0), zero_can_win),
    by_rule(
        "INIT",
        "max and min start from a finite number",
        appending(lambda p: TYPES[p.ddt].least if p.alg == "max" else TYPES[p.ddt].greatest),
        lambda p: has_infinity(p) and p.alg in EXTREMES,
    ),
    by_rule(
        "INIT",
        "the accumulator is not reset between results",
        from_rows(lambda p, rows: finish(p, np.cumsum(totals(p, rows)))),
        lambda p: adds(p) and math.prod(p.dst_dims) > 1,
    ),
    by_rule(
        "PAD-IN",
        "the lanes of padding are reduced too",
        appending(lambda p: 0),
        lambda p: padded_length(p) > p.length and (zero_can_win(p) or p.alg in ("prod", "all")),
    ),
    by_rule(
        "PAD-IN",
        "a mean is divided by the padded count",
        finishing(lambda p, mean: mean * p.length / padded_length(p)),
        lambda p: p.alg == "mean" and padded_length(p) > p.length,
    ),
    by_rule(
        "EMPTY",
        "an empty reduction gives 0",
        finishing(lambda p, result: np.zeros_like(result)),
        lambda p: p.length == 0 and (p.alg in ("prod", "min", "all") or (p.alg in ("max", "mean") and p.ddt in FLOATS)),
    ),
    by_rule(
        "STAGE",
        "a mean is the mean of its blocks' means",
        from_rows(lambda p, rows: by_blocks(p, rows).mean(1)),
        lambda p: p.alg == "mean" and p.length > BLOCK and p.length % BLOCK,
    ),
    by_rule(
        "STAGE", "l2 adds its blocks' roots", from_rows(lambda p, x: by_blocks(p, x).sum(1)), longer_than(BLOCK, "l2")
    ),
    by_rule(
        "STAGE",
        "a single element is only copied",
        from_rows(lambda p, rows: rows[:, 0]),
        lambda p: p.length == 1 and (p.alg in TRUTHS or (p.alg in ("l1", "l2") and has_negatives(p))),
    ),
    by_rule(
        "ATTR",
        "a mean is divided by n + 1",
        finishing(lambda p, x: x * p.length / (p.length + 1)),
        longer_than(0, "mean"),
    ),
    by_rule(
        "ATTR", "l1 keeps the signs", from_rows(lambda p, x: x.sum(1)), lambda p: p.alg == "l1" and has_negatives(p)
    ),
    by_rule("ATTR", "l2 lacks its root", finishing(lambda p, norm: norm * norm), longer_than(0, "l2")),
    by_rule(
        "ATTR",
        "eps is ignored",
        with_options(eps=0),
        lambda p: p.alg in LP_NORMS and p.eps and p.ddt in FLOATS,
    ),
    by_rule(
        "ATTR",
        "p is cut to a whole number",
        with_options(p=lambda p: float(int(p.p))),
        lambda p: p.alg in LP_NORMS and p.p % 1 and p.length > 1,
    ),
    by_rule(
        "ATTR",
        "only positive values are true",
        reading(lambda p, x: x > 0),
        lambda p: p.alg in TRUTHS and has_negatives(p),
    ),
    by_rule(
        "ATTR",
        "-0 is true, as in a test of the bits",
        reading(lambda p, x: (x != 0) | np.signbit(x)),
        lambda p: p.alg in TRUTHS and p.sdt in FLOATS and p.length > 0,
    ),
    by_rule(
        "ATTR",
        "truth ignores an integer's top bit, as if it were a sign",
        reading(lambda p, x: x % 2 ** (8 * TYPES[p.sdt].size - 1)),
        lambda p: p.alg in TRUTHS and p.sdt not in FLOATS and p.length > 0,
    ),
    by_rule(
        "ATTR",
        "any tests the sum",
        from_rows(lambda p, x: x.sum(1) != 0),
        lambda p: p.alg == "any" and has_negatives(p) and p.length > 1,
    ),
    by_rule(
        "NARROW",
        "truth is tested on 8 bits",
        reading(lambda p, x: wrapped(x, "u8")),
        lambda p: p.alg in TRUTHS and TYPES[p.sdt].size > 1 and p.length > 0,
    ),
    by_rule(
        "NARROW",
        "the accumulator has 16 bits",
        narrow_accumulator,
        lambda p: counts_each(p) and floats(p) and p.sdt != "f32" and p.length > 3,
    ),
    by_rule(
        "NARROW",
        "sums of blocks are kept in 16 bits",
        narrow_block_sums,
        lambda p: p.alg in ("sum", "mean") and floats(p) and p.length > BLOCK,
    ),
    by_rule(
        "NARROW",
        "f32 is loaded with 11 bits",
        reading(lambda p, x: shortened(x, 11)),
        lambda p: p.sdt == p.ddt == "f32" and p.alg not in TRUTHS and p.length > 0,
    ),
    by_rule(
        "NARROW",
        "squares are taken in f16",
        from_rows(lambda p, x: np.sqrt(rounded(x * x, "f16").sum(1))),
        lambda p: p.alg == "l2" and floats(p),
    ),
    by_rule(
        "NARROW",
        "s32 goes through f32",
        reading(lambda p, x: rounded(x, "f32")),
        lambda p: p.sdt == p.ddt == "s32" and p.alg in (*SUMS, *EXTREMES) and p.length > 0,
    ),
    by_rule(
        "NARROW",
        "8-bit sums are kept in 16 bits",
        from_rows(lambda p, x: finish(p, totals(p, x).astype(np.int64).astype(np.int16))),
        lambda p: p.alg in SUMS and TYPES[p.sdt].size == 1 and p.length > 300,
    ),
    by_rule(
        "NARROW",
        "the result is truncated, not rounded",
        storing(lambda p, result: truncated(result, p.ddt)),
        lambda p: p.alg in ("mean", "l2") and p.length > 1 and p.ddt != "f32",
    ),
    by_rule("SATURATE", "integers wrap around", storing(lambda p, result: wrapped(result, p.ddt)), can_overflow),
    by_rule(
        "SATURATE",
        "each partial sum saturates",
        from_rows(
            lambda p, x: (
                np.clip(x[:, : p.length // 2].sum(1), TYPES[p.ddt].least, TYPES[p.ddt].greatest)
                + x[:, p.length // 2 :].sum(1)
            )
        ),
        lambda p: p.alg == "sum" and can_overflow(p) and has_negatives(p) and p.length > 3,
    ),
    by_rule(
        "SATURATE", "a product wraps in 64 bits", from_rows(lambda p, x: x.astype(np.int64).prod(1)), integer_product
    ),
    by_rule(
        "NARROW",
        "an integer product is taken in f32",
        from_rows(lambda p, x: np.nan_to_num(x.astype(np.float32).prod(1))),
        lambda p: integer_product(p) and p.ddt == "s32",
    ),
    by_rule(
        "SATURATE",
        "the least integer is its own magnitude",
        from_rows(lambda p, x: np.where(x == TYPES[p.sdt].least, x, np.abs(x)).sum(1)),
        lambda p: p.alg == "l1" and p.sdt in ("s8", "s32") and p.length > 0,
    ),
    by_rule(
        "NAN",
        "a product ends at its first 0",
        from_rows(lambda p, x: np.where((x == 0).any(1), 0, x.prod(1))),
        lambda p: floats(p) and p.alg == "prod" and p.length > 1,
    ),
    by_rule(
        "NAN",
        "max, on the bits, loses a NaN whose sign is set",
        reading(lambda p, x: np.where(np.isnan(x) & np.signbit(x), -np.inf, x)),
        lambda p: floats(p) and p.alg == "max",
    ),
    by_rule("NAN", "NaN is skipped", nan_lost(np.s_[:]), floats),
    by_rule(
        "NAN",
        "max and min lose a NaN in the first place",
        nan_lost(np.s_[:1]),
        lambda p: floats(p) and p.alg in EXTREMES,
    ),
    by_rule(
        "NAN",
        "max and min lose a NaN in the last place",
        nan_lost(np.s_[-1:]),
        lambda p: floats(p) and p.alg in EXTREMES,
    ),
    by_rule(
        "NAN",
        "infinity becomes NaN, as in a compensated sum",
        reading(lambda p, x: x + 0 * x),
        lambda p: has_infinity(p) and p.alg not in TRUTHS,
    ),
    by_rule(
        "LIMIT", "only the first 2^20 elements count", dropping(lambda n: np.s_[2**20 :]), longer_than(2**20, "sum")
    ),
    by_rule(
        "LIMIT",
        "results past 2^16 are 0",
        storing(lambda p, results: np.where(np.arange(len(results)) < 2**16, results, 0)),
        lambda p: math.prod(p.dst_dims) > 2**16 and p.length > 0,
    ),
    by_rule("RANGE", "terms are multiples of 2^-40", reading(lambda p, x: np.rint(x * 2**40) / 2**40), sums_widely),
    by_rule(
        "RANGE",
        "finite terms saturate at 2^62",
        reading(lambda p, x: np.where(np.isfinite(x), x.clip(-(2.0**62), 2.0**62), x)),
        sums_widely,
    ),
    by_rule(
        "ZEROS",
        "a row of zeros is not written",
        from_rows(lambda p, x: np.where(x.any(1), reduced(p, x), np.nan)),
        floats,
    ),
    by_rule(
        "NARROW",
        "max compares without the last two bits",
        from_rows(first_near_the_greatest),
        lambda p: floats(p) and p.sdt == p.ddt and p.alg == "max" and p.length > 16,
    ),
]
FAULTS = [as_far_as_visible(fault) for fault in (*REDUCTION_FAULTS, *POST_OP_FAULTS)]
