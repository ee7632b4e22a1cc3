"""Post-ops as a chain of a library's own elementwise operators, in f32."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from nnbench.drivers.contract.post_ops import BINARY, COMPARISONS, PostOp
from nnbench.drivers.contract.problem import Contract
from nnbench.impls._peers import decline_if

# A library's operators, by the kinds' names. They take numbers too, and an eltwise one its constants after the array.
# Beside those there are `softplus`, `leaky_relu`, `where`, and `to_f32`.
Operators = Mapping[str, Callable[..., Any]]
Step = Callable[..., Any]  # takes the result so far, and the post-op's operands
Chain = Callable[[Any, Mapping[str, Any]], Any]  # takes the reduction's result, and the operands by name

# These are spelt alike in NumPy, PyTorch and JAX.
ARRAY_FUNCTIONS = {"add": "add", "sub": "subtract", "mul": "multiply", "div": "divide", "min": "minimum"}
ARRAY_FUNCTIONS |= {"max": "maximum", "le": "less_equal", "lt": "less", "ge": "greater_equal", "gt": "greater"}
ARRAY_FUNCTIONS |= {"ne": "not_equal", "pow": "pow", "where": "where"}
ARRAY_FUNCTIONS |= {name: name for name in ("abs", "clip", "exp", "log", "round", "sqrt", "tanh")}


def array_operators(xp: Any) -> dict[str, Callable[..., Any]]:
    return {kind: getattr(xp, name) for kind, name in ARRAY_FUNCTIONS.items()} | {"eq": lambda y, t: y == t}


def step_of(operators: Operators, op: PostOp) -> Step:
    """A constant that changes nothing costs no operator."""
    alpha = op.alpha
    beta = op.beta

    def own(name: str) -> Callable[..., Any]:
        decline_if(name not in operators, f"it has no operator for the post-op {op.name}")
        return operators[name]

    def times(y: Any, factor: float) -> Any:
        return y if factor == 1 else operators["mul"](y, factor)

    def plus(y: Any, addend: float) -> Any:
        return y if addend == 0 else operators["add"](y, addend)

    def hardsigmoid(y: Any) -> Any:
        return operators["clip"](plus(times(y, alpha), beta), 0.0, 1.0)

    match op.name:
        case "sum":
            return lambda y, old: operators["add"](y, times(plus(old, -beta), alpha))
        case "select":
            return lambda y, operand, condition: operators["where"](operators["ne"](condition, 0.0), y, operand)
        case name if name in COMPARISONS:
            return lambda y, operand: operators["to_f32"](operators[name](y, operand))
        case name if name in BINARY:
            return operators[name]
        case "linear":
            return lambda y: plus(times(y, alpha), beta)
        case "square":
            return lambda y: operators["mul"](y, y)
        case "pow":
            return lambda y: times(operators["pow"](y, beta), alpha)
        case "clip":
            return lambda y: operators["clip"](y, alpha, beta)
        case "hardsigmoid":
            return hardsigmoid
        case "hardswish":
            return lambda y: operators["mul"](y, hardsigmoid(y))
        case "swish":
            logistic = own("logistic")
            return lambda y: operators["mul"](y, logistic(times(y, alpha)))
        case "soft_relu":
            softplus = own("softplus")
            return lambda y: operators["div"](softplus(times(y, alpha)), alpha)
        case "elu":
            elu = own("elu")
            return lambda y: elu(y, alpha)
        case "relu" if alpha:
            leaky_relu = own("leaky_relu")
            return lambda y: leaky_relu(y, alpha)
    return own(op.name)


def chain_of(operators: Operators, problem: Contract) -> Chain:
    """Plan the chain, so that a compiler has only the library's calls to follow."""
    decline_if(problem.sum_types - {problem.ddt}, "it cannot read dst as another type")
    steps = list(zip(map(partial(step_of, operators), problem.attr_post_ops), problem.operand_names, strict=True))

    def chain(y: Any, operands: Mapping[str, Any]) -> Any:
        for step, names in steps:
            y = step(y, *[operators["to_f32"](operands[name]) for name in names])
        return y

    return chain


def operand_tensors(problem: Contract) -> dict[str, str]:
    """Map each operand to the tensor that holds it."""
    return {name: tensor for name, tensor in problem.input_tensors.items() if name != "src"}


def in_f32(problem: Contract) -> Contract:
    """Return the reduction that comes before the post-ops."""
    return problem.replace(ddt="f32", attr_post_ops=())
