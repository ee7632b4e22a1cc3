"""Prints, as Markdown, how a report of mode P stands against the speed targets.

A problem meets them at twice the fastest peer or 90% of the machine's limit, unless that peer is over 3% faster.
"""

import argparse
import shlex
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from nnbench.record import Record
from nnbench.report.jsonl import read_records
from nnbench.script.expand import parse_jobs

OURS = ("numba", "opencl")
MEAN_TARGETS = {
    "cpu": {"lstm": 1.8, "lrn": 8, "concat": 3, "contract": 4.5, "gru": 2, "elman": 2},
    "gpu": {"lstm": 4.5, "lrn": 2.6, "concat": 2, "contract": 1.4, "gru": 4, "elman": 4},
}
MEAN_TARGETS["cpu"] |= {"training": 1.5, "int8": 2}
MEAN_TARGETS["gpu"] |= {"training": 3}
GOOD_RATIO = 2
NEAR_LIMIT = 0.9
TIE = 1 / 1.03
STANDINGS = ("met", "short", "slower")


class Row(NamedTuple):
    ours: Record
    peer: Record | None  # the fastest
    share: float  # of the limit
    pocl: Record | None

    @property
    def ratio(self):
        return self.peer and self.peer.median_ms / self.ours.median_ms

    @property
    def standing(self):
        if self.peer and self.ratio < TIE:
            return "slower"
        return "met" if (self.ratio or 0) >= GOOD_RATIO or self.share >= NEAR_LIMIT else "short"


def row_of(tests, impl):
    """A peer that is right on the timed data counts, even if it fails on edge values.

    A limit that was measured in a slow spell is raised to the best time of any implementation.
    """
    ours = tests[impl]
    peers = [record for name, record in tests.items() if name not in OURS]
    peer = min(peers, key=lambda record: record.median_ms, default=None)
    best_ms = min(record.median_ms for record in tests.values())
    return Row(ours, peer, min(ours.limit_share, best_ms / ours.median_ms), tests.get("opencl"))


def problem_of(record):
    (job,) = parse_jobs(shlex.split(record.problem))
    return job.problem


def heading_of(record):
    """Training and int8 have targets of their own, for all cells together."""
    return problem_of(record).family or record.driver


def rows_by_driver(records, impl):
    timed = defaultdict(dict)
    for record in records:
        if record.median_ms:
            timed[record.run, record.index][record.impl] = record
    drivers = defaultdict(list)
    for tests in timed.values():
        drivers[heading_of(tests[impl])].append(row_of(tests, impl))
    return drivers


def table_row(*cells):
    return f"| {' | '.join(map(str, cells))} |"


def table_head(*names):
    return f"{table_row(*names)}\n{'|---' * len(names)}|"


def summary(drivers, impl):
    all_rows = [row for rows in drivers.values() for row in rows]
    beside_pocl = impl == "numba" and all(row.pocl for row in all_rows)
    names = ["Driver", "Problems", "Mean ratio", "Target", *map(str.title, STANDINGS)]
    if beside_pocl:
        names.append("PoCL's time over Numba's")
    yield table_head(*names)
    for driver, rows in drivers.items():
        compared = [row for row in rows if row.peer]
        cells = [driver, len(rows), "", ""]
        if compared:
            at_limit = geometric_mean(row.ratio * NEAR_LIMIT / row.share for row in compared)
            target = min(MEAN_TARGETS[rows[0].ours.engine][driver], at_limit)
            cells[2:] = f"{geometric_mean(row.ratio for row in compared):.2f}x", f"{target:.2g}x"
        cells += map([row.standing for row in rows].count, STANDINGS)
        if beside_pocl:
            cells.append(f"{geometric_mean(row.pocl.median_ms / row.ours.median_ms for row in rows):.2f}")
        yield table_row(*cells)
    standings = [row.standing for row in all_rows if row.peer]
    slower = standings.count("slower")
    share = slower / max(1, len(standings))
    yield f"\nA peer is over 3% faster on {slower} of the {len(standings)} problems that have one ({share:.0%})."


def details(drivers, standings):
    for driver, rows in drivers.items():
        shown = [row for row in rows if row.standing in standings]
        if shown:
            yield f"\n## {driver}\n\n" + table_head("Problem", "µs", "Fastest peer", "Ratio", "Limit", "Target")
        for row in shown:
            rival = (row.peer.impl, f"{row.ratio:.2f}") if row.peer else ("none", "")
            problem = row.ours.problem.removeprefix(f"--{driver} ")
            yield table_row(
                f"`{problem}`", f"{1e3 * row.ours.median_ms:,.1f}", *rival, f"{row.share:.0%}", row.standing
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("impl", choices=OURS)
    parser.add_argument("--all", action="store_true", help="lists the problems that meet the targets too")
    parser.add_argument("--batch", help="takes only the problems of this batch")
    arguments = parser.parse_args()
    records = read_records(arguments.report)
    if arguments.batch:
        wanted = {job.problem for job in parse_jobs([f"--batch={arguments.batch}"])}
        records = [record for record in records if problem_of(record) in wanted]
    drivers = rows_by_driver(records, arguments.impl)
    device = next(record.device for record in records if record.impl == arguments.impl)
    print(f"# `--impl={arguments.impl}` on {device}: {arguments.batch or arguments.report.stem}\n")
    command = f"python benchmarks/targets.py {arguments.report} {arguments.impl}"
    if arguments.batch:
        command += f" --batch={arguments.batch}"
    scope = " --all`" if arguments.all else "`, which lists only the misses unless it is given `--all`"
    print(f"Printed by `{command}{scope}.\n[Speed](speed.md) has the method.\n")
    standings = STANDINGS if arguments.all else STANDINGS[1:]
    print(*summary(drivers, arguments.impl), *details(drivers, standings), sep="\n")
