"""What `nnbench tune` and its worker exchange."""

from typing import NamedTuple

Change = tuple[str, str, int]  # a kernel, one of its knobs, and a value
Setting = tuple[Change, ...]  # on top of the rules; the last for a knob wins


class Race(NamedTuple):
    best_seconds: float = 0.0
    seconds: float = 0.0  # of the candidate
    noise: float = 0.0
    alternatives: tuple[Change, ...] = ()  # to the candidate
    refusal: str = ""  # why the candidate was not timed
    wrong: bool = False  # it ran, and failed the check
