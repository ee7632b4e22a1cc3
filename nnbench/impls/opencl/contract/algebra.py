"""The host's side of algebra.cl, which is the arithmetic of a reduction."""

import numpy as np

from nnbench.drivers.contract.problem import LP_NORMS, Contract
from nnbench.tensors.arrays import Array
from nnbench.tensors.types import FLOATS, TYPES

# How two values combine, and the identity. All other algorithms add.
COMBINATIONS = {
    "prod": ("multiply", "1"),
    "max": ("greater", "LOWEST"),
    "min": ("lesser", "HIGHEST"),
    "any": ("greater", "0"),
    "all": ("lesser", "1"),
}
# The kind of norm and the map of an element, by the norm's exponent.
NORMS: dict[float, tuple[str, str]] = {
    0: ("NO_NORM", "unchanged"),
    1: ("L1_NORM", "magnitude"),
    2: ("L2_NORM", "square"),
}


def exponent(problem: Contract) -> float:
    """Returns the exponent of a norm, or 0 for any other algorithm."""
    if problem.alg in LP_NORMS:
        return problem.p
    return {"l1": 1, "l2": 2}.get(problem.alg, 0)


def ignores_zeros(problem: Contract) -> bool:
    """Tells whether further zeros leave the total as it is."""
    return problem.alg not in COMBINATIONS or problem.alg == "any" or (problem.alg, problem.sdt) == ("max", "u8")


def finished_type(problem: Contract) -> str:
    """Post-ops take the results as f32."""
    return "f32" if problem.attr_post_ops else problem.ddt


def accumulator_type(problem: Contract) -> str:
    """Integers are reduced exactly, unless the algorithm takes a root or the product is meant as a float."""
    if problem.sdt in FLOATS or not problem.length or problem.alg in ("l2", *LP_NORMS):
        return "float"
    if problem.alg == "prod":
        return "float" if finished_type(problem) in FLOATS else "long"
    is_sum = problem.alg not in COMBINATIONS
    largest_sum = problem.length * (TYPES[problem.sdt].greatest + 1)
    return "long" if is_sum and largest_sum >= 2**31 else "int"


def algebra_defines(problem: Contract) -> dict[str, object]:
    combination, identity = COMBINATIONS.get(problem.alg, ("add", "0"))
    norm, element_map = NORMS.get(exponent(problem), ("LP_NORM", "raised"))
    accumulator = accumulator_type(problem)
    defines: dict[str, object] = {
        "SRC": problem.sdt,
        "DST": problem.ddt,
        "ACC": accumulator,
        "EXACT": accumulator != "float",
        "INTEGER_DST": finished_type(problem) not in FLOATS,
        "NORM": norm,
        "MAP": "truth" if problem.alg in ("all", "any") else element_map,
        "COMBINATION": combination,
        "IDENTITY": identity,
        "LOGICAL": problem.alg in ("all", "any"),
    }
    if problem.alg in ("max", "min") and problem.sdt in ("f16", "bf16"):
        defines["PAIR_INSTRUCTION"] = f'"{problem.alg}.NaN.{problem.sdt}x2"'
    return defines


def norm_struct(problem: Contract) -> Array:
    power = exponent(problem) or 1
    eps = problem.eps if problem.alg in LP_NORMS else 0
    eps_is_floor = problem.alg.endswith("max")
    floor = eps if eps_is_floor else 0
    addend = 0 if eps_is_floor else eps
    root = 1 if "power" in problem.alg else 1 / power
    return np.array([power, floor, addend, root], np.float32)
