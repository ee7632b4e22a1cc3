"""Text and files become recurrent problems."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any, Generic, TypeVar

from nnbench.drivers.base import Driver, Headers, loaded_dims, loaded_type
from nnbench.drivers.descriptors import parse_keyed
from nnbench.drivers.options import INTEGER, Option, Values, choice, declared_options
from nnbench.drivers.recurrent.int8_problem import Quantisable, quantisation_in
from nnbench.drivers.recurrent.problem import SIZES, Recurrent, link_prefix
from nnbench.tensors.spec import diff, old
from nnbench.tensors.types import USUAL_FLOATS

P = TypeVar("P", bound=Recurrent)
OVERRIDES = tuple(Option(key, INTEGER, f"Overrides the descriptor's {key}, unless it is 0.") for key in SIZES[:3])
DYNAMIC_CONVENTIONS: dict[str, Values] = {"torch": {"levels": "128"}}  # what --like adds under --quant=dynamic
DESCRIPTOR_HELP = "l layers (1), t steps (1), mb batch (2), sic state width, slc input width (sic), {}n name"


def without_dlc(keys: dict[str, Any], values: Values) -> dict[str, Any]:
    """dlc was the width of dst, which may hold both directions. Until there were projections, dic meant the cells."""
    dlc = keys.pop("dlc", 0)
    if dlc and "dhc" not in keys and "dic" in keys:
        keys["dhc"] = keys["dic"]
    elif dlc and "dic" not in keys and "proj" in values.get("with_", ()):
        keys["dic"] = dlc // 2 if values.get("dir") == "bi" and dlc != keys.get("sic") else dlc
    return keys


@dataclass(frozen=True)
class Grammar(Generic[P]):
    """The grammar of one cell."""

    problem: type[P]
    conventions: Mapping[str, Values]  # the options that each value of --like sets

    def build(self, values: Values, sizes: Values) -> P:
        options = {key: value for key, value in values.items() if key not in ("like", *SIZES)}
        like = values.get("like", "")
        of_scheme = DYNAMIC_CONVENTIONS.get(like, {}) if values.get("quant") == "dynamic" else {}
        return self.problem(**{**self.conventions.get(like, {}), **of_scheme, **options, **sizes})

    def parse(self, values: Values, descriptor: str) -> P:
        keys = without_dlc(parse_keyed(descriptor, (*SIZES, "dlc")), values)
        keys |= {key: values[key] for key in SIZES if values.get(key)}
        if "sic" not in keys:
            raise ValueError("sic is required, as in l1t50mb4sic256")
        for key, follows in ("slc", "sic"), ("dhc", "sic"), ("dic", "dhc"):
            keys[key] = keys.get(key) or keys[follows]
        return self.build(values, keys)

    def infer(self, values: Values, headers: Headers) -> P:
        t, mb, slc = loaded_dims(headers, "src", 3)
        dhc = loaded_dims(headers, "w0", 4)[2]
        sic = loaded_dims(headers, "r0", 4)[3]
        dic = loaded_dims(headers, "proj0", 3)[1] if "proj0" in headers else dhc
        layers = next(layer for layer in count() if f"w{layer}" not in headers)
        of_int8 = quantisation_in(headers) if issubclass(self.problem, Quantisable) else {}
        found = {
            **of_int8,
            "dt": values.get("dt") or of_int8.get("dt") or loaded_type(headers, "src", USUAL_FLOATS),
            "with_": self.members_in(headers),
            "dir": "bi" if headers["w0"].dims[0] == 2 else "fwd",
            "chain": next(link for link in count() if f"{link_prefix(link)}w0" not in headers),
        }
        found |= self.training_in(headers, None if values.get("dt") else found["dt"])
        sizes = {"l": layers, "t": t, "mb": mb, "sic": sic, "slc": slc, "dhc": dhc, "dic": dic}
        return self.build({**found, **values}, sizes)

    def training_in(self, headers: Headers, dt: str | None) -> Values:
        """Return the options that a file's gradients imply. Without `dt`, an option has set the types."""
        outputs = ("dst", *self.problem.states.values())
        out = tuple(name for name in outputs if diff(name) in headers)
        if not out:
            return {}
        gdt = loaded_type(headers, diff(out[0]), USUAL_FLOATS) if dt else None
        return {
            "prop": "TRAIN" if headers.keys() & outputs else "BWD_DW",
            "out": out,
            "grads": "add" if old(diff("w0")) in headers else "overwrite",
            "gdt": None if gdt == dt else gdt,
        }

    def members_in(self, headers: Headers) -> tuple[str, ...]:
        """Return the members of --with whose arrays a file holds."""
        first_names = {member: f"{kind}0" for kind, member in self.problem.weight_kinds.items()}
        return tuple(member for member in self.problem.optional if first_names.get(member, member) in headers)

    def default_shapes(self, values: Values) -> tuple[str, ...]:
        return "l2t7mb3sic19slc13", "l1t25mb4sic128"

    def driver(self, summary: str, examples: tuple[str, ...], own_sizes: str = "") -> Driver:
        like = Option(
            "like", choice(*self.conventions), "That framework's conventions, as defaults for the other options."
        )
        return Driver(
            name=self.problem.driver,
            summary=summary,
            descriptor_help=DESCRIPTOR_HELP.format(own_sizes),
            examples=examples,
            options=(like, *declared_options(self.problem), *OVERRIDES),
            parse=self.parse,
            infer=self.infer,
            default_shapes=self.default_shapes,
        )
