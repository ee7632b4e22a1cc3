"""Random int8 problems, and simpler versions of a given one."""

from collections.abc import Callable, Iterator
from random import Random
from typing import Any

from nnbench.drivers.recurrent import fuzz
from nnbench.drivers.recurrent.int8_problem import Quantisable

SCALINGS = ("common", "per_oc")
CODED = (("dst", "state"), ("dst",), ("state",), ())
OF_FLOATS_ALONE = {"dt": "f32", "cdt": None, "chain": 1, "chunks": 1, "part": "full"}


def draw(draw_floats: Callable[[Random, int], Any], rng: Random, elements: int) -> Quantisable:
    problem: Quantisable = draw_floats(rng, elements)
    options: dict[str, Any] = {key: value for key, value in OF_FLOATS_ALONE.items() if hasattr(problem, key)}
    options["out"] = tuple(name for name in problem.out if name != "scratch")
    options["scaling"] = rng.choice(SCALINGS)
    may_be_dynamic = "proj" not in problem.with_ and getattr(problem, "lbr", True)
    if may_be_dynamic and rng.random() < 0.5:
        return problem.replace(quant="dynamic", levels=rng.choice(("256", "128")), **options)
    if "proj" in problem.with_:
        options["scaling_proj"] = rng.choice(SCALINGS)
    return problem.replace(quant="static", codes=rng.choice(("u8", "u8", "s8")), coded=rng.choice(CODED), **options)


def simpler(problem: Quantisable) -> Iterator[Quantisable]:
    yield problem.in_floats
    yield from fuzz.simpler(problem)
