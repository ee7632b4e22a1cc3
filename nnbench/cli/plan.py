"""Makes the plan of a run from the main command's options."""

import math
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from nnbench.cli.options import make_settings, parse_names
from nnbench.errors import UsageError
from nnbench.report.files import check_report_paths, is_jsonl
from nnbench.runner.plan import Plan
from nnbench.script.expand import read_script
from nnbench.settings import UNJUDGED_MODES

FAST_BUDGET_MS = 10


def parse_shard(text: str) -> slice:
    found = re.fullmatch("([0-9]{1,9})/([0-9]{1,9})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UsageError(f"--shard={text}: expected I/N, where I runs from 1 to N")
    return slice(int(found[1]) - 1, None, int(found[2]))


def make_plan(
    run_flags: Sequence[str],
    tokens: tuple[str, ...],
    mode: str,
    dump: Path | None,
    start: int,
    shard: str,
    jobs: int | None,
    cluster: str | None,
    shrink: bool,
    resume: bool,
    report_paths: tuple[Path, ...],
    baseline: str | None,
    fail_on: str,
    known_paths: tuple[Path, ...],
    min_ratio: float | None,
    **options: Any,
) -> Plan:
    """From the main command's options. Nothing is started or written."""
    if mode == "F":
        options["max_ms_per_prb"] = FAST_BUDGET_MS
    if mode in ("F", "CP"):
        mode = "P"
    settings = make_settings(mode=mode, dump=dump and str(dump.absolute()), **options)
    if mode in UNJUDGED_MODES and (dump or any(impl.is_stored for impl in settings.impls)):
        raise UsageError(f"--mode={mode} has no reference, so it takes neither --dump nor --impl=file")
    problems_of_shard = parse_shard(shard)
    failing_statuses = parse_names("--fail-on", fail_on, ("skipped", "mistrusted"))
    check_report_paths(report_paths)
    logs = list(filter(is_jsonl, report_paths))
    if resume and not logs:
        raise UsageError("--resume needs the --report=FILE.jsonl of the run to go on with")
    if min_ratio is not None and not 0 < min_ratio < math.inf:
        raise UsageError(f"--min-ratio={min_ratio}: expected a number above 0, such as 0.8")
    if min_ratio and mode not in ("P", "L"):
        raise UsageError("--min-ratio needs times, so it needs --mode=P")
    return Plan(
        read_script=partial(read_script, tokens, run_flags),
        skipped=start,
        settings=settings,
        shard=problems_of_shard,
        workers=jobs,
        cluster=cluster,
        shrink=shrink,
        report_paths=report_paths,
        baseline=baseline,
        resumed=next((log for log in logs if resume and log.is_file()), None),
        fail_on=tuple(map(str.upper, failing_statuses)),
        known_paths=known_paths,
        min_ratio=min_ratio if min_ratio and settings.mode == "P" else 0.0,
    )
