"""What every driver provides: a problem, and a grammar that makes problems from text or from a file."""

import math
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

from nnbench.drivers.descriptors import show_name
from nnbench.drivers.options import Option, Values, declared_options, flag_of
from nnbench.errors import Invalid
from nnbench.tensors.layout import Dims, show_dims
from nnbench.tensors.spec import Header, TensorSpec, old
from nnbench.tensors.types import RARE_FLOATS, USUAL_TYPES

Headers = Mapping[str, Header]


@dataclass(frozen=True, kw_only=True)
class Problem(ABC):
    """Options and descriptor keys are its fields. `tensors` may be used only once `validate` has passed."""

    driver: ClassVar[str]
    spare_arrays: ClassVar[tuple[str, ...]] = ()  # a loaded file may hold these though the options leave them out
    size_inputs: ClassVar[tuple[str, ...]] = ()  # these hold sizes, past which the outputs are 0, and not data
    name: str = ""

    @abstractmethod
    def descriptor(self) -> str:
        """Return the canonical descriptor, without the name."""

    @abstractmethod
    def validate(self) -> None:
        """Raise Invalid, naming the cause, unless the problem has a meaning."""

    def validate_values(self, read: Callable[[str], Any]) -> None:  # noqa: B027 (most primitives take any values)
        """Raise Invalid if an array of a loaded file holds values that have no meaning."""

    @abstractmethod
    def describe_tensors(self) -> dict[str, TensorSpec]: ...

    @cached_property
    def tensors(self) -> dict[str, TensorSpec]:
        return self.describe_tensors()

    @cached_property
    def updated(self) -> tuple[str, ...]:
        """The outputs that hold data before a call."""
        return tuple(name for name, spec in self.tensors.items() if spec.is_updated)

    @cached_property
    def input_tensors(self) -> dict[str, str]:
        """Map each input to the tensor that holds it. That has the same name, unless it is an updated output."""
        own = {name: name for name, spec in self.tensors.items() if spec.role != "output"}
        return own | {old(name): name for name in self.updated}

    @cached_property
    def inputs(self) -> dict[str, TensorSpec]:
        """All that the results depend on."""
        specs = {name: self.tensors[tensor] for name, tensor in self.input_tensors.items()}
        return specs | {old(name): self.tensors[name]._replace(role="input", is_updated=False) for name in self.updated}

    @cached_property
    def outputs(self) -> dict[str, TensorSpec]:
        return {name: spec for name, spec in self.tensors.items() if spec.role == "output"}

    @cached_property
    def arrays(self) -> dict[str, TensorSpec]:
        """The inputs and the outputs, as a file names them."""
        return self.tensors | self.inputs

    @property
    def family(self) -> str:
        """The module of a built-in implementation that runs it, where that is not the primitive's own."""
        return ""

    @property
    def opt_in_keys(self) -> tuple[str, ...]:
        """The options whose values add tensors, passes or types. A plug-in gets it only if `supports` names them."""
        return ()

    @property
    @abstractmethod
    def trivial(self) -> bool:
        """Whether zeros or a copy of the input are the right answer whatever the data."""

    @property
    def rounds_evenly(self) -> bool:
        """Whether the bound is too wide to show truncation, but on random data right results fall on both sides."""
        return False

    def evenly_rounded_part(self, output: str) -> Any:
        """Return the index of those elements of an output whose errors are independent, if it `rounds_evenly`."""
        return ...

    def is_trivial_with(self, inputs: Mapping[str, Any]) -> bool:
        """Tell whether it is trivial with these inputs, of which some may be sizes rather than data."""
        return self.trivial

    @property
    def flops(self) -> int:
        """The operations of its matrix products. Without any, a primitive's speed is told in bytes."""
        return 0

    @property
    def product_type(self) -> str:
        """The type in which it multiplies matrices."""
        return next(iter(self.inputs.values())).type

    @property
    def multiplications(self) -> int:
        """Those outside of matrix products that no method avoids. Additions may have units of their own."""
        return 0

    def flops_on(self, inputs: Mapping[str, Any]) -> int:
        """Count those of `flops` that this data needs."""
        return self.flops

    @property
    def input_bytes(self) -> int:
        return sum(spec.logical_bytes for spec in self.inputs.values())

    @property
    def output_bytes(self) -> int:
        return sum(spec.logical_bytes for spec in self.outputs.values())

    @property
    def reference_bytes(self) -> int:
        """About the most that the reference holds at once: a value and a bound in float64 for each result."""
        return 16 * sum(math.prod(spec.dims) for spec in self.outputs.values())

    def option_words(self) -> list[str]:
        """Spell the driver, and each option that is not at its default."""
        words = [flag_of(self.driver)]
        for option in declared_options(type(self)):
            value = getattr(self, option.key)
            if value != option.default:
                words.append(option.spell(value))
        return words

    def words(self) -> list[str]:
        return [*self.option_words(), self.descriptor() + show_name(self.name)]

    def replace(self, **changes: Any) -> Self:
        return replace(self, **changes)

    def __str__(self) -> str:
        return shlex.join(self.words())


@dataclass(frozen=True, eq=False)
class Driver:
    """One grammar, chosen by --NAME. A descriptor runs the product of the options, the last varying fastest."""

    name: str
    summary: str
    descriptor_help: str
    examples: tuple[str, ...]
    options: tuple[Option, ...]
    parse: Callable[[Values, str], Problem]  # raises ValueError for a malformed descriptor
    infer: Callable[[Values, Headers], Problem]  # for --load
    default_shapes: Callable[[Values], tuple[str, ...]]
    primitive: str = ""  # the driver that runs its problems, where this is one of benchdnn's spellings
    choose_primitive: Callable[[Values], str] | None = None  # where the options may name another

    def primitive_for(self, values: Values) -> str:
        return self.choose_primitive(values) if self.choose_primitive else self.primitive or self.name


def require(condition: object, message: str) -> None:
    if not condition:
        raise Invalid(message)


def keys_of_rare_types(sdt: str, ddt: str) -> tuple[str, ...]:
    """Return the options that a plug-in has to name for these types. dst may follow the sources unnamed."""
    types = {"sdt": sdt} if sdt == ddt else {"sdt": sdt, "ddt": ddt}
    return tuple(key for key, type in types.items() if type in RARE_FLOATS)


def loaded_dims(headers: Headers, name: str, rank: int | None = None) -> Dims:
    require(name in headers, f"expected an array named {name}, but the file holds {', '.join(headers) or 'none'}")
    dims = headers[name].dims
    require(dims, f"{name} is a scalar, but a tensor has at least one axis")
    require(rank in (None, len(dims)), f"{name} is {show_dims(dims)}, but its shape must have {rank} axes")
    return dims


def loaded_type(headers: Headers, name: str, allowed: tuple[str, ...] = USUAL_TYPES) -> str:
    """Return the type that holds where no option gives one."""
    type = headers[name].type
    hint = "; a type option such as --dt=f32 rounds it" if type == "f64" else ""
    require(type in allowed, f"{name} has the data type {type}, expected one of {', '.join(allowed)}{hint}")
    return type
