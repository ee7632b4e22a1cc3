"""What changed from one run to another."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nnbench.outcome import UNJUDGED, Kind
from nnbench.record import Record
from nnbench.report.known import comparable_fills, fills_change, growth, kind_change
from nnbench.report.table import by_test
from nnbench.report.text import label, printable, show_time

VERDICTS = ("broken", "worse", "slower", "missing", "inconclusive", "faster", "fixed", "added", "same")
REGRESSIONS = ("broken", "worse", "slower", "missing")
WORSE = 1.1  # the growth of an error that counts; less may come of another order of rounding
LEAST_SAMPLES = 3  # fewer tell nothing of the noise


class Change(NamedTuple):
    verdict: str
    record: Record  # the new one, unless it is missing
    figures: str
    ratio: float | None = None  # the new time over the old


def uncertainty(old: Record, new: Record) -> float:
    """Half the width of the 95% confidence interval of the logarithm of the times' ratio."""
    if old.noise is None or new.noise is None or min(r.samples or LEAST_SAMPLES for r in (old, new)) < LEAST_SAMPLES:
        return math.inf
    return math.hypot(old.noise, new.noise)


def judge_times(old: Record, new: Record, threshold: float) -> Change:
    """A change has to exceed both the noise and the threshold. No change needs noise that would have shown one."""
    if not (old.median_ms and new.median_ms):
        one_timed = old.median_ms or new.median_ms
        return Change("inconclusive", new, "timed in one run only") if one_timed else Change("same", new, new.status)
    ratio = new.median_ms / old.median_ms
    noise = uncertainty(old, new)
    effect = abs(math.log(ratio))
    least = math.log1p(threshold)
    if effect > max(least, noise):
        verdict = "slower" if ratio > 1 else "faster"
    else:
        verdict = "same" if max(effect, noise) <= least else "inconclusive"
    spread = f"+-{noise:.1%}" if math.isfinite(noise) else "noise unknown"
    figures = f"{show_time(old.median_ms):>8} -> {show_time(new.median_ms):>8} {ratio - 1:+7.1%} {spread}"
    return Change(verdict, new, figures, ratio)


def worsening(old: Record, new: Record) -> str:
    """How a failure differs for the worse from the one before, if it does."""
    if kind_change(old, new):
        return kind_change(old, new)
    if old.failed_fills and comparable_fills(old, new) - set(old.failed_fills):
        return fills_change(old, new)
    return growth(old, new, WORSE)


def option_value(record: Record, flag: str) -> str | None:
    values = (word.removeprefix(f"{flag}=") for word in record.repro.split() if word.startswith(f"{flag}="))
    return next(values, None)


def lacks_data_of(old: Record, new: Record) -> bool:
    """Whether the new test had another seed, or left out a fill on which the old one failed."""
    fills = option_value(new, "--fill")
    lacks_fill = fills is not None and not set(old.failed_fills) <= {*fills.split(","), "loaded"}
    return lacks_fill or option_value(old, "--seed") != option_value(new, "--seed")


def judge(old: Record | None, new: Record, threshold: float) -> Change:
    status = f"{new.status} ({new.remark})" if new.remark else new.status
    if old is None:
        return Change("broken" if new.failed else "added", new, f"absent -> {status}")
    if old.failed_or_known and new.failed_or_known:
        how = worsening(old, new)
        return Change("worse", new, f"{how}: {status}") if how else Change("same", new, f"still {status}")
    if new.kind in UNJUDGED and old.is_result and old.kind not in (*UNJUDGED, Kind.NOT_REPEATABLE):
        return Change("missing", new, f"{old.status} -> {new.status}, but without a reference")
    if old.status == new.status:
        return judge_times(old, new, threshold)
    if old.status == "PASSED" or new.failed or (old.is_result and new.status == "KNOWN"):
        verdict = "broken"
    elif old.is_result and not new.is_result:  # a failure is not mended by being skipped
        verdict = "missing"
    elif old.failed_or_known and new.status == "PASSED" and lacks_data_of(old, new):
        return Change("missing", new, f"{old.status} -> {status}, but not on the data that it failed on")
    else:
        verdict = "fixed" if new.status == "PASSED" else "same"
    return Change(verdict, new, f"{old.status} -> {status}")


def changes(old: Sequence[Record], new: Sequence[Record], threshold: float) -> list[Change]:
    """The worst first."""
    before = by_test(old)
    after = by_test(new)
    found = [judge(before.get(test), record, threshold) for test, record in after.items()]
    found += [Change("missing", r, f"{r.status} -> absent") for test, r in before.items() if test not in after]
    return sorted(found, key=lambda change: VERDICTS.index(change.verdict))


def differences(old: Sequence[Record], new: Sequence[Record]) -> Iterator[str]:
    """What else than the code may explain a change."""

    def setups(records: Sequence[Record]) -> dict[tuple[str, str], set[str]]:
        found = defaultdict[tuple[str, str], set[str]](set)
        for record in records:
            if record.device:
                found["the machines differ", "host"].add(record.host)
                found["the machines differ", f"{record.impl} on"].add(record.device)
                for name, version in record.versions.items():
                    found[f"the versions of {name} differ", "version"].add(version)
        return found

    after = setups(new)
    for (headline, fact), old_values in setups(old).items():
        new_values = after.get((headline, fact), old_values)
        if new_values != old_values:
            yield printable(f"{headline}: {fact} {', '.join(sorted(old_values))}, then {', '.join(sorted(new_values))}")


def change_lines(found: Sequence[Change]) -> Iterator[str]:
    ratios: dict[tuple[str, str], list[float]] = {}
    for verdict, record, figures, ratio in found:
        yield printable(f"{verdict:12} {figures}  {record.impl} --{record.driver} {label(record)}")
        if ratio:
            ratios.setdefault((record.driver, record.impl), []).append(math.log(ratio))
    for (driver, impl), logs in sorted(ratios.items()):
        mean = math.expm1(sum(logs) / len(logs))
        yield printable(f"geometric mean of {len(logs)} times, {driver} on {impl}: {mean:+.1%}")
    counts = Counter(change.verdict for change in found)
    yield " ".join([f"tests:{len(found)}", *(f"{name}:{counts[name]}" for name in VERDICTS if counts[name])])
