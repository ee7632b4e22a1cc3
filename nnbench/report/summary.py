"""What a report's writer is told about the run, beside its records."""

from typing import NamedTuple

from nnbench.report.causes import Causes
from nnbench.report.verdict import Objection


class Summary(NamedTuple):
    baseline: str | None  # as --baseline names it
    objections: list[Objection]
    causes: Causes
