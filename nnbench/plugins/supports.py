"""Decides which problems an implementation takes, from what it states as `supports`. It needs no device or tensors."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cache
from random import Random
from typing import Any, get_type_hints

from nnbench.drivers import find_driver, primitive_names
from nnbench.drivers.base import Problem
from nnbench.drivers.options import BOOLEAN, DIMS, INTEGER, NUMBER, TAG, Kind, Option, declared_options, ordered_fields
from nnbench.errors import Invalid, Unavailable, Unsupported, suggestion
from nnbench.tensors.layout import Dims, Layout, make_layout

ANY = "any"  # frees a key; in a list it is a value like another, such as the algorithm of that name
NONE = "none"  # an option that is not set
# An allow-list leaves sizes, axes and layouts free. An implementation gets chains and chunks as plain calls.
FREE_OPTIONS = {
    *("dst_dims", "axis", "axes"),
    *("tag", "stag", "dtag", "wtag", "trivial_strides", "spad", "dpad"),
    *("chain", "chunks"),
}


def has_padding(problem: Problem) -> bool:
    return any(spec.layout.padded_dims != spec.dims for spec in problem.tensors.values())


DERIVED_KEYS: dict[str, Callable[[Problem], int | bool]] = {
    "rank": lambda problem: len(next(iter(problem.tensors.values())).dims),
    "inputs": lambda problem: len(problem.inputs),
    "padded": has_padding,
}


# How a key that is no option is read, by its annotation.
KINDS: dict[object, Kind] = {int: INTEGER, int | None: INTEGER, float: NUMBER, bool: BOOLEAN, Dims: DIMS}
AS_TEXT = Kind("TEXT", str)


@cache
def options_of(problem_type: Any) -> dict[str, Option]:
    return {option.key: option for option in declared_options(problem_type)}


@cache
def keys_of(problem_type: Any) -> dict[str, Option]:
    """Return all that `supports` can name: the options, and the descriptor's and the derived keys in the same form."""
    types = get_type_hints(problem_type) | {"rank": int, "inputs": int, "padded": bool}
    names = [*(field.name for field in fields(problem_type)), *DERIVED_KEYS]
    return {name: Option(name, KINDS.get(types[name], AS_TEXT), "") for name in names} | options_of(problem_type)


def is_words(value: object) -> bool:
    """Whether an option lists words, as --with does. Then each has to be supported."""
    return isinstance(value, tuple) and bool(value) and all(isinstance(member, str) for member in value)


def typed_name(key: str) -> str:
    return key.rstrip("_").replace("_", "-")


def spelling(value: object) -> str:
    """Write a value of Python or YAML as the command line has it."""
    if isinstance(value, bool):
        return BOOLEAN.show(value)
    return NUMBER.show(value) if isinstance(value, float) else str(value)


def parse_choice(option: Option, choice: str) -> Any:
    """Raises ValueError for a misspelt value, and Unsupported for one that no problem can have yet."""
    if choice.lower() == NONE and option.default in (None, ()):
        with suppress(ValueError):
            return option.kind.parse(choice)
        return option.default
    return option.kind.parse(choice)


def allowed_values(option: Option, choices: tuple[str, ...]) -> list[Any]:
    values = []
    for choice in choices:
        with suppress(Unsupported):
            values.append(parse_choice(option, choice))
    return values


def allowed_words(option: Option, choices: tuple[str, ...]) -> list[str]:
    return [word for words in allowed_values(option, choices) for word in words]


def has_layout_among(problem: Problem, value: str | tuple[str, ...] | None, choices: tuple[str, ...]) -> bool:
    """A layout has several names, such as abx, abcd and nchw. An output's may have none, as it follows the inputs."""

    def is_named(layout: Layout) -> bool:
        for choice in choices:
            with suppress(Invalid, ValueError):  # a tag of another rank, or no tag
                if make_layout(layout.dims, choice) == layout:
                    return True
        return False

    try:
        problem.validate()  # fuzz asks of problems that may be invalid
        if value is None:
            return all(is_named(spec.layout) for spec in problem.outputs.values())
        dims = next(iter(problem.inputs.values())).dims
        return all(is_named(make_layout(dims, tag)) for tag in ([value] if isinstance(value, str) else value))
    except Invalid:
        return False


def is_chosen(problem: Problem, key: str, choices: tuple[str, ...]) -> bool:
    value: Any = DERIVED_KEYS[key](problem) if key in DERIVED_KEYS else getattr(problem, key)
    option = keys_of(type(problem))[key]
    if key not in options_of(type(problem)):
        return value in allowed_values(option, choices)
    if option.kind.synopsis.startswith(TAG.synopsis) and has_layout_among(problem, value, choices):
        return True
    if is_words(option.default):
        return set(value) <= set(allowed_words(option, choices))
    if value == option.default == ():  # no border and no scales ask nothing of a kernel
        return True
    # The problem puts a value into its own terms. It counts a negative axis from the end, for example.
    return any(getattr(problem.replace(**{key: other}), key) == value for other in allowed_values(option, choices))


@dataclass(frozen=True)
class Supports:
    """What an implementation takes of one primitive. It is plain data, which can be sent to another process."""

    choices: Mapping[str, tuple[str, ...]]  # by the problem's field, spelt as on the command line
    free_keys: frozenset[str] = frozenset()
    allow_list: bool = False  # an option that is not named has to be at its default

    def unmet_keys(self, problem: Problem) -> Iterator[str]:
        for key, choices in self.choices.items():
            if not is_chosen(problem, key, choices):
                yield key
        yield from (key for key in problem.opt_in_keys if key not in {*self.choices, *self.free_keys})
        if self.allow_list:
            changed_flags = {word.partition("=")[0] for word in problem.option_words()}
            for key, option in options_of(type(problem)).items():
                if option.flag in changed_flags and key not in {*self.choices, *self.free_keys, *FREE_OPTIONS}:
                    yield key

    def takes(self, problem: Problem) -> bool:
        return not any(self.unmet_keys(problem))

    def require(self, problem: Problem) -> None:
        """Raises Unsupported, with the reason, unless it takes the problem."""
        for key in self.unmet_keys(problem):
            if key in self.choices:
                raise Unsupported(f"it supports only {typed_name(key)} {', '.join(self.choices[key])}")
            typed = options_of(type(problem))[key].spell(getattr(problem, key))
            if key in problem.opt_in_keys:
                raise Unsupported(f"{typed} is offered only where supports names {typed_name(key)}")
            raise Unsupported(f"supports does not name {typed_name(key)}, so only its default runs, not {typed}")

    def adapted(self, problem: Problem, rng: Random) -> Problem:
        """Changes a random problem's fields to values that it takes. The result may be invalid, or of another rank."""
        for field in ordered_fields(type(problem)):
            if field.name in self.unmet_field_keys(problem):
                problem = problem.replace(**{field.name: self.draw_value(problem, field.name, rng)})
        return problem

    def unmet_field_keys(self, problem: Problem) -> Iterator[str]:
        """Leaves out the derived keys, which only a valid problem has."""
        choices = {key: value for key, value in self.choices.items() if key not in DERIVED_KEYS}
        return replace(self, choices=choices).unmet_keys(problem)

    def draw_value(self, problem: Problem, key: str, rng: Random) -> Any:
        option = keys_of(type(problem))[key]
        if key not in self.choices:
            return option.default
        if is_words(option.default):
            kept = tuple(word for word in getattr(problem, key) if word in allowed_words(option, self.choices[key]))
            if kept:
                return kept
        return rng.choice(allowed_values(option, self.choices[key]) or [option.default])


def read_choices(name: str, stated: object, option: Option) -> tuple[str, ...]:
    """`stated` is one value, a collection of them, or several with commas between, as on the command line."""
    if isinstance(stated, set | frozenset):
        stated = sorted(stated, key=str)  # so that a seed gives fuzz the same problems
    listed = stated if isinstance(stated, list | tuple | range) else [stated]
    choices = tuple(choice.strip() for value in listed for choice in spelling(value).split(","))
    if not choices:
        raise Unavailable(f"supports: {name} lists no value")
    for choice in choices:
        try:
            allowed_values(option, (choice,))
        except ValueError as error:
            raise Unavailable(f"supports: {name} cannot be {choice}: {error}") from None
    return choices


def read_supports(primitive: str, stated: object, allow_list: bool = False) -> Supports:
    """Checks one primitive's `supports`. Raises Unavailable, naming the key or the value that is wrong."""
    known = primitive_names()
    if primitive not in known:
        expected = ", ".join(known)
        raise Unavailable(f"supports: expected {expected}, not {primitive}{suggestion(str(primitive), known)}")
    if isinstance(stated, Supports):
        return stated
    if not isinstance(stated, Mapping):
        raise Unavailable(f"supports: {primitive} needs keys with values, not {stated!r}")
    driver = find_driver(primitive)
    assert driver
    problem_type = type(driver.parse({}, driver.default_shapes({})[0]))
    shorthands = {option.key: option for option in driver.options if option.sets}
    options = {typed_name(key): option for key, option in (keys_of(problem_type) | shorthands).items()}
    named: dict[str, tuple[str, ...] | None] = {}  # None frees the key
    for name, value in stated.items():
        option = options.get(typed_name(str(name)))
        if not option:
            raise Unavailable(f"supports: {primitive} has no {name}{suggestion(str(name), options)}")
        read_as = keys_of(problem_type)[option.sets[0]] if option.sets else option
        named[option.key] = None if value == ANY else read_choices(name, value, read_as)
    for key in shorthands.keys() & named.keys():
        # A shorthand sets its first option and lets the others follow. An allow-list holds them to that by itself.
        shared = named.pop(key)
        for target in shorthands[key].sets[:1] if allow_list else shorthands[key].sets:
            named.setdefault(target, shared)
    choices = {key: values for key, values in named.items() if values}
    return Supports(choices, frozenset(named.keys() - choices.keys()), allow_list)


def supports_of(plug_in: object) -> dict[str, Supports]:
    """For each primitive that a plug-in offers. Its attribute `supports`, if it has one, is a dict by primitive."""
    stated = getattr(plug_in, "supports", None)
    by_primitive = stated if isinstance(stated, Mapping) else {}
    read = {primitive: read_supports(primitive, value) for primitive, value in by_primitive.items()}
    offered = [primitive for primitive in primitive_names() if callable(getattr(plug_in, primitive, None))]
    return {primitive: read.get(primitive, Supports({})) for primitive in offered}
