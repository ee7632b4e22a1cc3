"""What the search and its worker exchange."""

from typing import NamedTuple

from nnbench.outcome import Outcome

Change = tuple[str, str, int]  # a kernel, one of its knobs, and a value
Setting = tuple[Change, ...]  # on top of the rules; the last for a knob wins
# The two sides of a race take the place of implementations, so that the runner knows which has crashed.
BEST = 0
CANDIDATE = 1


class Race(NamedTuple):
    """A candidate against the best setting so far. It has times only if both outcomes are passes."""

    outcome: Outcome = Outcome()  # of the candidate
    best_outcome: Outcome = Outcome()
    seconds: float = 0.0  # of the candidate
    best_seconds: float = 0.0
    noise: float = 0.0
    alternatives: tuple[Change, ...] = ()  # to the candidate

    @property
    def speedup(self) -> float:
        return self.best_seconds / self.seconds if self.seconds else 0.0
