"""The planted faults of post-ops."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.random import Generator

from nnbench.drivers.contract.faulty_rows import BLOCK, reduced, rows_of, totals
from nnbench.drivers.contract.operands import after_post_ops
from nnbench.drivers.contract.post_ops import BINARY, ELTWISE, PostOp
from nnbench.drivers.contract.problem import LP_NORMS, Contract
from nnbench.drivers.contract.variants import finish, has_post_ops
from nnbench.drivers.default_faults import FEW_BITS, short_results
from nnbench.drivers.faults import Compute, Fault, Probe, Rule, as_if_plain, normal_inputs, reference, with_rules
from nnbench.drivers.fills import sprinkle
from nnbench.numerics.exact import EXACT
from nnbench.numerics.rounding import rounded
from nnbench.numerics.value import Value
from nnbench.ref.post_ops import post_op
from nnbench.tensors.arrays import DTYPES, Array, Arrays, convert
from nnbench.tensors.spec import TensorSpec, old
from nnbench.tensors.types import FLOATS

PROBE_SCALES = (1, 8, 100)
Step = Callable[[Contract, int, Value, dict[str, Value]], Value]  # as `post_op`


def post_op_probes(problem: Contract, rng: Generator) -> Iterator[Probe]:
    """Post-ops act on the problem's own results, of several magnitudes, with operands in their own types.

    The last probe has NaN in some rows.
    """
    for scale in PROBE_SCALES:
        drawn = normal_inputs(problem, rng, scale)
        inputs = {name: convert(values, problem.inputs[name].type) for name, values in drawn.items()}
        for type in problem.sum_types:
            inputs[old("dst")] = convert(drawn[old("dst")], type).view(DTYPES[problem.ddt])
        yield problem, inputs
    if problem.sdt in FLOATS and problem.ddt in FLOATS:
        src = inputs["src"].copy()
        sprinkle(rng, src, convert([np.nan, -np.nan], problem.sdt), share=0.5 / max(1, problem.length))
        yield problem, inputs | {"src": src}


def has(*kinds: str) -> Rule:
    return lambda p: any(op.name in kinds for op in p.attr_post_ops)


def stepping(step: Step) -> Compute:
    """Return the reference with another way to take each post-op."""

    def compute(p: Contract, inputs: Arrays) -> Arrays:
        values = {name: Value(EXACT, array) for name, array in inputs.items()}
        y = Value(EXACT, reduced(p, rows_of(p, inputs)).reshape(p.dst_dims))
        for number in range(len(p.attr_post_ops)):
            y = step(p, number, y, values)
        return {"dst": y.held}

    return compute


def changing(kinds: tuple[str, ...], change: Callable[[PostOp], PostOp]) -> Compute:
    """The change leaves a post-op its operands."""

    def compute(p: Contract, inputs: Arrays) -> Arrays:
        changed = tuple(change(op) if op.name in kinds else op for op in p.attr_post_ops)
        return reference(p.replace(attr_post_ops=changed), inputs)

    return compute


def renaming(**names: str) -> Compute:
    return changing(tuple(names), lambda op: op._replace(name=names[op.name]))


def misreading(read: Callable[[Contract, Array, TensorSpec], Array]) -> Compute:
    """`read` gives what a kernel takes for an operand other than dst."""

    def compute(p: Contract, inputs: Arrays) -> Arrays:
        names = p.tensors.keys() - {"src", "dst"}
        return reference(p, inputs | {name: read(p, inputs[name], p.tensors[name]) for name in names})

    return compute


def before_finish(p: Contract, inputs: Arrays) -> Arrays:
    total = totals(p, rows_of(p, inputs)).reshape(p.dst_dims)
    return {"dst": finish(p, after_post_ops(p, total, inputs))}


def on_partial_results(p: Contract, inputs: Arrays) -> Arrays:
    """A kernel of two stages, which shares one store between them."""
    halves = np.array_split(rows_of(p, inputs), 2, 1)
    partials = [after_post_ops(p, reduced(p, half).reshape(p.dst_dims), inputs) for half in halves]
    return {"dst": after_post_ops(p, reduced(p, np.stack(partials, -1).reshape(-1, 2)).reshape(p.dst_dims), inputs)}


def rounding_before(numbers: Callable[[int], bool]) -> Compute:
    return stepping(lambda p, n, y, x: post_op(p, n, Value(EXACT, rounded(y.held, p.ddt)) if numbers(n) else y, x))


def with_swapped_operands(p: Contract, number: int, y: Value, inputs: dict[str, Value]) -> Value:
    if p.attr_post_ops[number].name not in ("sub", "div"):
        return post_op(p, number, y, inputs)
    (name,) = p.operand_names[number]
    return post_op(p, number, inputs[name], {name: y})


def by_flat_index(p: Contract, values: Array, spec: TensorSpec) -> Array:
    return np.resize(values, p.dst_dims)


def rounding_away(p: Contract, ufunc: np.ufunc, x: Array) -> Array:
    return np.trunc(x + np.copysign(0.5, x)) if ufunc is np.rint else EXACT.function(ufunc, x)


def only_of(kinds: tuple[str, ...]) -> Rule:
    """For a fault too small for a probe, or for chance to show through other post-ops."""
    return lambda p: has(*kinds)(p) and all(op.name in kinds or op.is_affine for op in p.attr_post_ops)


def as_far_as_visible(fault: Fault) -> Fault:
    """Where dst's type hides the fault, it gives the reference's own value, so that no probe counts it as a change."""

    def compute(p: Contract, inputs: Arrays) -> Arrays:
        if not p.attr_post_ops:
            return fault.compute(p, inputs)
        wrong = np.broadcast_to(fault.compute(p, inputs)["dst"], p.dst_dims)
        right = reference(p, inputs)["dst"]
        return {"dst": np.where(convert(wrong, p.ddt) == convert(right, p.ddt), right, wrong)}

    return fault._replace(compute=compute)


def first_is(*kinds: str) -> Rule:
    """Tell whether one of these meets the reduction's own result, which the data can put on a tie."""
    return lambda p: p.length > 0 and only_of(kinds)(p) and p.attr_post_ops[0].name in kinds and p.ddt in FLOATS


def has_ties(p: Contract) -> bool:
    return p.alg in ("sum", "max", "min")


WITH_TWO_CONSTANTS = tuple(name for name, count in ELTWISE.items() if count == 2 and name != "clip")

POST_OP_FAULTS = [
    Fault(
        "STAGE",
        "the post-ops come before the mean's division or the norm's root",
        before_finish,
        lambda p: has_post_ops(p) and p.alg in ("mean", "l2", *LP_NORMS) and p.length > 0,
    ),
    Fault(
        "STAGE",
        "the post-ops are applied to partial results too",
        on_partial_results,
        lambda p: has_post_ops(p) and p.alg in ("sum", "prod", "max", "min", "l1") and p.length > BLOCK,
    ),
    Fault("STAGE", "the post-ops are lost", stepping(lambda p, n, y, x: y), has_post_ops),
    Fault(
        "STAGE",
        "the last post-op is lost",
        lambda p, x: reference(p.replace(attr_post_ops=p.attr_post_ops[:-1]), x),
        lambda p: len(p.attr_post_ops) > 1,
    ),
    Fault(
        "NARROW",
        "the result is rounded to dst's type before the post-ops",
        rounding_before(lambda number: number == 0),
        lambda p: has_post_ops(p) and p.ddt != "f32",
    ),
    Fault(
        "NARROW",
        "the result is rounded to dst's type between post-ops",
        rounding_before(lambda number: number > 0),
        lambda p: len(p.attr_post_ops) > 1 and p.ddt != "f32",
    ),
    Fault(
        "NARROW",
        "an operand is rounded to dst's type",
        misreading(lambda p, x, spec: rounded(x.astype(np.float64), p.ddt)),
        lambda p: has(*BINARY)(p) and p.ddt != "f32",
    ),
    Fault(
        "NARROW",
        f"a post-op's activation has {FEW_BITS} bits",
        with_rules(activate=short_results(EXACT.activate)),
        lambda p: p.ddt == "f32" and only_of(("logistic", "tanh"))(p),
    ),
    Fault(
        "ORDER",
        "the post-ops run from right to left",
        stepping(lambda p, n, y, x: post_op(p, len(p.attr_post_ops) - 1 - n, y, x)),
        lambda p: len(p.attr_post_ops) > 1,
    ),
    Fault("ORDER", "sub and div swap their operands", stepping(with_swapped_operands), has("sub", "div")),
    Fault(
        "ORDER",
        "a post-op swaps alpha and beta",
        changing(WITH_TWO_CONSTANTS, lambda op: op._replace(alpha=op.beta, beta=op.alpha)),
        has(*WITH_TWO_CONSTANTS),
    ),
    Fault(
        "DIM",
        "an operand's first element is broadcast",
        misreading(lambda p, x, spec: x.reshape(-1)[:1]),
        lambda p: has(*BINARY)(p) and math.prod(p.dst_dims) > 1,
    ),
    Fault("DIM", "an operand is broadcast along the wrong axes", misreading(by_flat_index), has(*BINARY)),
    Fault(
        "LAYOUT", "an operand is read as if plain", misreading(lambda p, x, spec: as_if_plain(x, spec)), has(*BINARY)
    ),
    Fault("INIT", "sum is lost", changing(("sum",), lambda op: op._replace(alpha=0.0)), has("sum")),
    Fault("INIT", "sum is applied twice", changing(("sum",), lambda op: op._replace(alpha=2 * op.alpha)), has("sum")),
    Fault("ATTR", "sum ignores its scale", changing(("sum",), lambda op: op._replace(alpha=1.0)), has("sum")),
    Fault("ATTR", "sum ignores its zero point", changing(("sum",), lambda op: op._replace(beta=0.0)), has("sum")),
    Fault("ATTR", "sum ignores its type", changing(("sum",), lambda op: op._replace(type=None)), has("sum")),
    Fault("ATTR", "relu ignores its slope", changing(("relu",), lambda op: op._replace(alpha=0.0)), has("relu")),
    Fault(
        "ATTR",
        "one gelu stands in for the other",
        renaming(gelu_erf="gelu_tanh", gelu_tanh="gelu_erf"),
        lambda p: p.ddt == "f32" and only_of(("gelu_erf", "gelu_tanh"))(p),
    ),
    Fault(
        "ATTR",
        "select takes only positive conditions as true",
        misreading(lambda p, x, spec: np.maximum(x, 0) if spec.type == "s8" else x),
        has("select"),
    ),
    Fault(
        "ATTR",
        "round takes ties away from 0",
        with_rules(function=rounding_away),
        lambda p: first_is("round")(p) and has_ties(p) and p.sdt in FLOATS,
        probed=False,
    ),
    Fault(
        "ATTR",
        "a comparison is wrong at a tie",
        renaming(lt="le", le="lt", gt="ge", ge="gt"),
        lambda p: first_is("lt", "le", "gt", "ge")(p) and has_ties(p),
        probed=False,
    ),
    Fault(
        "NAN",
        "a post-op's max or min loses NaN",
        with_rules(maximum=lambda p, a, b: np.fmax(a, b)),
        lambda p: first_is("relu", "clip", "max", "min")(p) and p.sdt in FLOATS and p.alg not in ("all", "any"),
        probed=False,
    ),
]
