"""Prints, as Markdown, how a report of mode P stands against the speed targets.

A problem meets them at twice the fastest peer or 85% of the machine's limit, unless it is 5% slower than that peer.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

from nnbench.report.jsonl import read_records

OURS = ("numba", "opencl")
MEAN_TARGETS = {"lstm": 2, "lrn": 4, "concat": 1.5, "contract": 2}
NEAR_LIMIT = 0.85
TIE = 1 / 1.05


def standing(ratio, share):
    if ratio is not None and ratio < TIE:
        return "slower"
    return "met" if (ratio or 0) >= 2 or share >= NEAR_LIMIT else "short"


def rows_by_driver(records, impl):
    """A peer that is right on the timed data counts, even if it fails on edge values."""
    timed = defaultdict(dict)
    for record in records:
        if record.median_ms:
            timed[record.index][record.impl] = record
    drivers = defaultdict(list)
    for tests in timed.values():
        peers = [record for name, record in tests.items() if name not in OURS]
        peer = min(peers, key=lambda record: record.median_ms, default=None)
        ours = tests[impl]
        drivers[ours.driver].append((ours, peer, peer and peer.median_ms / ours.median_ms, tests.get("opencl")))
    return drivers


def summary(drivers, impl):
    beside_pocl = impl == "numba" and all(cl for rows in drivers.values() for *_, cl in rows)
    heading = "| Driver | Problems | Mean ratio | Target | Met | Short | Slower |"
    yield heading + " PoCL's time over Numba's |" * beside_pocl
    yield "|---" * (7 + beside_pocl) + "|"
    for driver, rows in drivers.items():
        compared = [(ours, ratio) for ours, _, ratio, _ in rows if ratio]
        at_limit = geometric_mean(ratio * NEAR_LIMIT / ours.limit_share for ours, ratio in compared)
        standings = [standing(ratio, ours.limit_share) for ours, _, ratio, _ in rows]
        cells = [driver, len(rows), f"{geometric_mean(ratio for _, ratio in compared):.2f}x"]
        cells += [f"{min(MEAN_TARGETS[driver], at_limit):.2g}x", *map(standings.count, ("met", "short", "slower"))]
        if beside_pocl:
            cells.append(f"{geometric_mean(cl.median_ms / ours.median_ms for ours, _, _, cl in rows):.2f}")
        yield f"| {' | '.join(map(str, cells))} |"


def details(drivers):
    for driver, rows in drivers.items():
        yield f"\n## {driver}\n\n| Problem | µs | Fastest peer | Its µs | Ratio | Limit | Target |\n{'|---' * 7}|"
        for ours, peer, ratio, _ in rows:
            rival = f"{peer.impl} | {1e3 * peer.median_ms:,.1f} | {ratio:.2f}" if peer else "none | |"
            problem, verdict = ours.problem.partition(" ")[2], standing(ratio, ours.limit_share)
            yield f"| `{problem}` | {1e3 * ours.median_ms:,.1f} | {rival} | {ours.limit_share:.0%} | {verdict} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("impl", choices=OURS)
    arguments = parser.parse_args()
    records = read_records(arguments.report)
    drivers = rows_by_driver(records, arguments.impl)
    device = next(record.device for record in records if record.impl == arguments.impl)
    print(f"# `--impl={arguments.impl}` on {device}\n")
    command = f"python benchmarks/targets.py {arguments.report} {arguments.impl}"
    print(f"Printed by `{command}`. [Speed](speed.md) has the method.\n")
    print(*summary(drivers, arguments.impl), *details(drivers), sep="\n")
