"""Figures and names, as every report spells them."""

import re
import shlex

from nnbench.outcome import BEYOND_ANY_BOUND
from nnbench.record import Record

LONGEST_LABEL = 160
GREATEST_ERROR_SHOWN = 1e9
LEAST_PERCENTAGE = 1e-4


def printable(text: str) -> str:
    """Control characters become escapes, so that a name can neither steer a terminal nor break a line or a file."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def printable_lines(text: str) -> list[str]:
    return [printable(line.expandtabs()) for line in text.splitlines()]


def figure(value: float) -> str:
    """Three digits, or all those before the point."""
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}" if value >= 0.1 else f"{value:.3f}"


def show_time(ms: float) -> str:
    if ms >= 999.5:
        return f"{figure(ms / 1e3)} s"
    return f"{figure(ms)} ms" if ms >= 0.9995 else f"{figure(ms * 1e3)} us"


def show_ratio(ratio: float) -> str:
    return f"{figure(ratio) if ratio >= 1 else format(ratio, '.2f')}x"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def show_bound_used(share: float) -> str:
    """For a table or a result line."""
    return "inf" if share >= BEYOND_ANY_BOUND else f"{share:.2g}"


def show_error(multiple: float) -> str:
    """For a sentence: an error as a multiple of something."""
    if multiple >= BEYOND_ANY_BOUND:
        return "infinitely many"
    if multiple >= GREATEST_ERROR_SHOWN:
        return "over a billion"
    rounded = float(f"{multiple:.3g}")
    return f"{rounded:,.0f}" if rounded >= 1000 else f"{rounded:g}"


def show_share(share: float) -> str:
    """The words before what it is a share of."""
    if share >= 1:
        return f"{show_error(share)} times"
    return f"{float(f'{100 * share:.2g}'):g}% of" if share >= LEAST_PERCENTAGE else f"{share:.2g} of"


def problem_words(record: Record) -> list[str]:
    """The options and the descriptor, without the driver and the name."""
    try:
        words = shlex.split(record.problem)[1:]
    except ValueError:  # a report that was edited by hand
        words = record.problem.split()[1:]
    if words and record.name:
        words[-1] = re.sub("_n.*", "", words[-1], count=1, flags=re.DOTALL)
    return words


def label(record: Record) -> str:
    """The name, then the problem."""
    text = printable(" ".join([record.name, *problem_words(record)]).strip() or record.problem)
    return text if len(text) <= LONGEST_LABEL else f"{text[: LONGEST_LABEL - 3]}..."
