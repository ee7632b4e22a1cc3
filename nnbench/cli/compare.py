"""nnbench compare"""

import re
from pathlib import Path

import click

from nnbench.cli import SUBCOMMANDS, warn
from nnbench.cli.options import list_option, parse_names, single_option
from nnbench.errors import UsageError
from nnbench.record import Record
from nnbench.report.changes import REGRESSIONS, change_lines, changes, differences
from nnbench.report.verdict import Verdict, read_report


def parse_threshold(text: str) -> float:
    found = re.fullmatch(r"([0-9]{1,6}\.?[0-9]*|\.[0-9]+)(%?)", text)
    if not found or (0 < float(found[1]) < 1 and not found[2]):  # 0.5 may mean 0.5% or 50%
        raise UsageError(f"--threshold={text}: expected a percentage, such as 5%")
    return float(found[1]) / 100


def read_run(path: Path, objections: list[str], kinds: tuple[str, ...]) -> list[Record]:
    """The report's objections of these kinds are added to the list."""
    verdict = Verdict(all_shards=True)
    records = read_report(path, verdict)
    for record in records:
        verdict.add(record)
    for warning in verdict.warnings():
        warn(f"{path}: {warning}")
    objections += [f"{path}: {text}" for kind, text in verdict.objections() if kind in kinds]
    return records


@click.command(help=f"{SUBCOMMANDS['compare']} Exits 1 if anything is slower, worse or missing.")
@click.argument("old", type=Path)
@click.argument("new", type=Path)
@single_option("--threshold", default="5%", metavar="N%", help="The least change that counts (5%).")
@list_option("--fail-on", metavar="inconclusive", help="This verdict gives exit code 1 too.")
def command(old: Path, new: Path, threshold: str, fail_on: str) -> int:
    least = parse_threshold(threshold)
    gates = parse_names("--fail-on", fail_on, ("missing", "inconclusive"))
    objections: list[str] = []
    # Failed tests are no objection here, since each is compared with what it was.
    before = read_run(old, objections, ("incomplete",))
    after = read_run(new, objections, ("incomplete", "unchecked"))
    for difference in differences(before, after):
        warn(difference)
    found = changes(before, after, least)
    for line in change_lines(found):
        click.echo(line)
    earlier = {(record.problem, record.impl) for record in before}
    common = [record for record in after if (record.problem, record.impl) in earlier]
    if not common:
        objections.append("the reports have no test in common, so nothing was compared")
    elif not any(record.is_result and record.status == "PASSED" for record in common):
        objections.append(f"{new}: no kernel passes a test that both reports have")
    for objection in objections:
        warn(objection)
    return 1 if objections or any(change.verdict in (*REGRESSIONS, *gates) for change in found) else 0
