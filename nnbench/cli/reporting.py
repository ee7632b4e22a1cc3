"""What the commands that report a run share: the baseline, the template and the exit code."""

from nnbench.cli import warn
from nnbench.drivers import all_drivers
from nnbench.errors import UsageError, suggestion
from nnbench.report.template import Template
from nnbench.report.verdict import Verdict


def check_baseline(baseline: str | None, impls: list[str]) -> None:
    if baseline and baseline not in impls:
        raise UsageError(f"--baseline={baseline}: expected one of {', '.join(impls)}{suggestion(baseline, impls)}")


def make_template(text: str | None) -> Template | None:
    """It is given the options' defaults, since a record names only those that were changed."""
    if not text:
        return None
    defaults = {
        name: {option.flag[2:]: option.kind.show(option.default) for option in driver.options if option.default}
        for name, driver in all_drivers().items()
    }
    return Template(text, defaults)


def tell_objections(verdict: Verdict) -> None:
    """The summary line tells of failed tests. Any other reason why a run is not green is told here."""
    for objection in verdict.objections():
        if objection.kind != "failed":
            warn(objection.text)


def exit_code(verdict: Verdict) -> int:
    tell_objections(verdict)
    return 1 if verdict.objections() else 0
