"""JUnit XML: a suite per driver, and a case per test. What is wrong with the run as a whole has its own suite."""

from collections.abc import Iterable
from typing import IO

from junitparser import Error, Failure, JUnitXml, Skipped, SystemOut, TestCase, TestSuite

from nnbench.record import Record
from nnbench.report.causes import Causes
from nnbench.report.summary import Summary
from nnbench.report.table import by_test
from nnbench.report.text import printable, printable_lines, show_time
from nnbench.report.verdict import Objection

RESULTS = {
    "FAILED": Failure,
    "UNIMPLEMENTED": Error,
    "INVALID_ARGUMENTS": Error,
    "SKIPPED": Skipped,
    "LISTED": Skipped,
    "KNOWN": Skipped,
}


def case_of(record: Record, repeat: int, causes: Causes) -> TestCase:
    name = f"{record.problem} #{repeat + 1}" if repeat else record.problem  # viewers merge cases of one name
    case = TestCase(printable(name), printable(f"{record.driver}.{record.impl}"), record.elapsed_ms / 1e3)
    kind = Failure if record.status in record.fail_on else RESULTS.get(record.status)
    if kind:
        result = kind(printable(record.remark or record.status), record.status)
        if record.fails_run:
            lines = [*printable_lines(record.detail), printable(f"nnbench {record.repro}")]
            if record.failed:
                lines.insert(0, causes.group_of(record).title)
            result.text = "\n".join(lines)
        case.result = [result]
    elif record.status == "MISTRUSTED":
        case.system_err = printable(f"MISTRUSTED: {record.remark}")
    elif record.is_fixed:
        case.system_err = printable(record.since_known)
    if record.median_ms:
        case.system_out = f"median {show_time(record.median_ms)}"
    return case


def case_of_objection(objection: Objection) -> TestCase:
    case = TestCase(objection.text, "run", 0.0)
    case.result = [Failure(objection.text, objection.kind)]
    return case


def suite_of_causes(text: str) -> TestSuite:
    """It has no case, so that the counts stay those of the tests."""
    suite = TestSuite("causes")
    suite.append(SystemOut(text))
    suite.update_statistics()
    return suite


def write(records: Iterable[Record], stream: IO[str], summary: Summary) -> None:
    cases: dict[str, list[TestCase]] = {}
    for (_, _, repeat), record in by_test(records).items():
        cases.setdefault(record.driver, []).append(case_of(record, repeat, summary.causes))
    for objection in summary.objections:
        if objection.kind in ("slow", "unchecked", "incomplete"):  # the others are failures of cases already
            cases.setdefault("run", []).append(case_of_objection(objection))
    document = JUnitXml("nnbench")
    for driver, members in cases.items():
        suite = TestSuite(printable(driver))
        suite.add_testcases(members)
        document.append(suite)
    text = "\n".join(summary.causes.lines()).strip()
    if text:
        document.append(suite_of_causes(text))
    # junitparser's own totals include `skipped`, which junit-10.xsd does not allow on <testsuites>.
    for total in "tests", "failures", "errors", "time":
        setattr(document, total, round(sum(getattr(suite, total) for suite in document), 3))
    stream.write(f'<?xml version="1.0" encoding="utf-8"?>\n{document.tostring().decode()}\n')
