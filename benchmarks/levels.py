"""Prints, as Markdown, the tables of docs/speed-levels.md from a report of the LSTM at every level beside cuDNN."""

import argparse
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

from nnbench.report.jsonl import read_records
from nnbench.script.expand import parse_jobs

LEVELS = {"sm90": "opencl", "sm80": "sm80", "plain": "plain"}  # with the name of the implementation
TIE = 1 / 1.03


def ratio(tests, level):
    return tests["cudnn"].median_ms / tests[LEVELS[level]].median_ms


def summary(suites):
    yield f"| Problems | Count | {' | '.join(LEVELS)} |\n{'|---' * (2 + len(LEVELS))}|"
    for suite, problems in suites.items():
        f32 = [tests for tests in problems if "--dt=" not in tests["cudnn"].problem]
        short = [tests for tests in problems if "--dt=" in tests["cudnn"].problem]
        for name, chosen in (suite, problems), ("of them f32", f32), ("of them 16 bits", short):
            cells = []
            for level in LEVELS:
                ratios = [ratio(tests, level) for tests in chosen]
                cells.append(f"{geometric_mean(ratios):.2f}x ({sum(each < TIE for each in ratios)})")
            yield f"| {name} | {len(chosen)} | {' | '.join(cells)} |"


def details(suite, problems):
    yield f"\n## {suite}\n\n| Problem | cuDNN, µs | {' | '.join(LEVELS)} |\n{'|---' * (2 + len(LEVELS))}|"
    for tests in problems:
        cells = [f"`{tests['cudnn'].problem.partition(' ')[2]}`", f"{1e3 * tests['cudnn'].median_ms:,.1f}"]
        cells += [f"{ratio(tests, level):.2f}" for level in LEVELS]
        yield f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    by_problem = defaultdict(dict)
    for record in read_records(parser.parse_args().report):
        by_problem[record.problem][record.impl] = record
    unseen = [job.problem for job in parse_jobs(["--batch=lstm-unseen"])]
    suites = {"perf-gpu": [], "Unseen": []}
    for text, tests in by_problem.items():
        is_unseen = parse_jobs(text.split())[0].problem in unseen
        suites["Unseen" if is_unseen else "perf-gpu"].append(tests)
    print(*summary(suites), sep="\n")
    for suite, problems in suites.items():
        print(*details(suite, problems), sep="\n")
