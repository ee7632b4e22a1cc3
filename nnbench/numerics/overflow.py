"""Follows an overflow through a formula, so that a kernel may give the right value or what the overflow leads to.

Each operation is taken once more for each special number that a kernel may hold in place of its operands.
"""

from collections.abc import Callable
from functools import wraps
from itertools import product
from typing import Any, TypeVar, cast

import numpy as np

from nnbench.numerics.bounded import SPECIAL_NUMBERS, UNKNOWN_SPAN, Bounded, Special, either, flagged, has_any, plus
from nnbench.numerics.exact import EXACT
from nnbench.tensors.arrays import Array

Rule = TypeVar("Rule", bound=Callable[..., Bounded])


def flags_of(values: Array) -> Array:
    """Tell which special number each element is. Any other gets 0."""
    flags = flagged(np.isnan(values), Special.NAN)
    for flag in (Special.POSITIVE, Special.NEGATIVE, Special.ZERO):
        flags = flags | flagged(values == SPECIAL_NUMBERS[flag], flag)
    return flags


def versions(x: Bounded) -> list[Array]:
    """Return the value, and then the value with each kind of special number in the places where it may stand."""
    found = [x.value]
    if x.overflow is None:
        return found
    with_infinities = x.value
    for flag, number in SPECIAL_NUMBERS.items():
        places = (x.overflow & flag) != 0
        if has_any(places):
            found.append(np.where(places, number, x.value))
            if np.isinf(number):
                with_infinities = np.where(places, number, with_infinities)
    return [*found, with_infinities] if len(found) > 2 else found


def passed_on(result: Bounded, function: Callable[..., Array], *operands: Bounded) -> Bounded:
    """Add to a result what `function` makes of its operands' overflows."""
    if all(x.overflow is None for x in operands):
        return result
    usual, *outcomes = (function(*values) for values in product(*map(versions, operands)))
    flags = np.zeros(np.shape(usual), np.uint8)
    reach = np.zeros(np.shape(usual))
    for outcome in outcomes:
        differs = (outcome != usual) & ~(np.isnan(outcome) & np.isnan(usual))
        own_flags = flags_of(outcome)
        flags = np.where(differs, flags | own_flags, flags)
        # An ordinary number, such as tanh(inf), has to lie within the bound.
        is_ordinary = differs & (own_flags == 0) & np.isfinite(usual)
        reach = np.where(is_ordinary, np.maximum(reach, np.abs(outcome - usual)), reach)
    if reach.any():
        result = result._replace(absolute=plus(result.absolute, reach), span=UNKNOWN_SPAN)
    return result._replace(overflow=either(result.overflow, flags)) if has_any(flags) else result


def as_terms(x: Bounded) -> Bounded:
    """Any subset of a sum's terms may be 0, and the sum's bound has to cover each."""
    if x.overflow is None:
        return x
    return counted_once(x._replace(flushable=either(x.flushable, (x.overflow & Special.ZERO) != 0)))


def counted_once(x: Bounded) -> Bounded:
    """Where a value may be flushed, its error already covers the 0 that an overflow may lead to."""
    if x.overflow is None or x.flushable is None:
        return x
    return x._replace(overflow=x.overflow & ~flagged(x.flushable, Special.ZERO))


def passes_overflow(rule: Rule, is_sum: bool = False) -> Rule:
    """Decorate an operation of the worst-case arithmetic, which then need not think of its operands' overflows."""
    exact = getattr(EXACT, rule.__name__)

    def with_overflow(arithmetic: Any, arguments: tuple[Any, ...]) -> Bounded:
        # Operands are told apart by identity, since both factors of a square overflow together.
        operands = {id(x): as_terms(x) if is_sum else counted_once(x) for x in arguments if isinstance(x, Bounded)}
        plain = {key: x._replace(overflow=None) for key, x in operands.items()}
        result = rule(arithmetic, *(plain.get(id(x), x) for x in arguments))

        def function(*values: Array) -> Array:
            given = dict(zip(operands, values, strict=True))
            return np.asarray(exact(*(given.get(id(x), x) for x in arguments)))

        return passed_on(result, function, *operands.values())

    @wraps(rule)
    def operation(arithmetic: Any, *arguments: Any) -> Bounded:
        for x in arguments:
            if type(x) is Bounded and x.overflow is not None:
                return with_overflow(arithmetic, arguments)
        return rule(arithmetic, *arguments)

    return cast(Rule, operation)


def sum_passes_overflow(rule: Rule) -> Rule:
    return passes_overflow(rule, is_sum=True)
