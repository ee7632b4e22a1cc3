"""nnbench compare"""

import re
from pathlib import Path

import click

from nnbench.cli import SUBCOMMANDS, warn
from nnbench.cli.options import parse_names
from nnbench.errors import UsageError
from nnbench.report.changes import REGRESSIONS, change_lines, changes, differences
from nnbench.report.jsonl import read_records


def parse_threshold(text: str) -> float:
    found = re.fullmatch(r"([0-9]{1,6}\.?[0-9]*|\.[0-9]+)(%?)", text)
    if not found or (0 < float(found[1]) < 1 and not found[2]):  # 0.5 may mean 0.5% or 50%
        raise UsageError(f"--threshold={text}: expected a percentage, such as 5%")
    return float(found[1]) / 100


@click.command(help=f"{SUBCOMMANDS['compare']} Exits 1 on a slowdown, or where a test no longer passes.")
@click.argument("old", type=Path)
@click.argument("new", type=Path)
@click.option("--threshold", default="5%", metavar="N%", help="The least change that counts.", show_default=True)
@click.option("--fail-on", default="", metavar="missing,inconclusive", help="These verdicts give exit code 1 too.")
def command(old: Path, new: Path, threshold: str, fail_on: str) -> int:
    least, gates = parse_threshold(threshold), parse_names("--fail-on", fail_on, ("missing", "inconclusive"))
    before, after = read_records(old), read_records(new)
    for difference in differences(before, after):
        warn(difference)
    found = changes(before, after, least)
    for line in change_lines(found):
        click.echo(line)
    if not {(r.problem, r.impl) for r in before} & {(r.problem, r.impl) for r in after}:
        warn("the reports have no test in common, so nothing was compared")
        return 1
    return int(any(change.verdict in (*REGRESSIONS, *gates) for change in found))
