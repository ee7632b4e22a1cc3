"""Prints, as Markdown, the tables of docs/speed-levels.md from a report of our levels beside cuDNN."""

import argparse
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

from nnbench.report.jsonl import read_records
from nnbench.script.expand import parse_jobs

LEVELS = {"sm90": "opencl", "sm80": "sm80", "plain": "plain"}  # with the name of the implementation
BATCHES = "perf-gpu", "lstm-unseen", "cells-gpu", "cells-unseen"
TIE = 1 / 1.03


def ratio(tests, level):
    return tests["cudnn"].median_ms / tests[LEVELS[level]].median_ms


def mean_text(problems, level):
    if LEVELS[level] not in problems[0]:
        return ""
    ratios = [ratio(tests, level) for tests in problems]
    return f"{geometric_mean(ratios):.2f}x ({sum(each < TIE for each in ratios)})"


def summary(suites):
    yield f"| Problems | Count | {' | '.join(LEVELS)} |\n{'|---' * (2 + len(LEVELS))}|"
    for suite, problems in suites.items():
        f32 = [tests for tests in problems if "--dt=" not in tests["cudnn"].problem]
        short = [tests for tests in problems if "--dt=" in tests["cudnn"].problem]
        for name, chosen in (suite, problems), ("of them f32", f32), ("of them 16 bits", short):
            yield f"| {name} | {len(chosen)} | {' | '.join(mean_text(chosen, level) for level in LEVELS)} |"


def details(suite, problems):
    levels = [level for level, impl in LEVELS.items() if impl in problems[0]]
    yield f"\n## {suite}\n\n| Problem | cuDNN, µs | {' | '.join(levels)} |\n{'|---' * (2 + len(levels))}|"
    for tests in problems:
        cells = [f"`{tests['cudnn'].problem.removeprefix('--lstm ')}`", f"{1e3 * tests['cudnn'].median_ms:,.1f}"]
        cells += [f"{ratio(tests, level):.2f}" for level in levels]
        yield f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    by_problem = defaultdict(dict)
    for record in read_records(parser.parse_args().report):
        if record.median_ms:
            by_problem[parse_jobs(record.problem.split())[0].problem][record.impl] = record
    suites = {}
    for batch in BATCHES:
        jobs = parse_jobs([f"--batch={batch}"])
        suites[batch] = [by_problem[job.problem] for job in jobs if job.problem in by_problem]
    print(*summary(suites), sep="\n")
    for suite, problems in suites.items():
        print(*details(suite, problems), sep="\n")
