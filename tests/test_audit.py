import json
import re

import pytest
from helpers import nnbench

from nnbench.audit import plants as audit
from nnbench.audit.findings import CORRECT, Finding, Subject
from nnbench.audit.table import AuditTable
from nnbench.drivers import all_drivers
from nnbench.script.expand import parse_jobs
from nnbench.settings import Settings

PRIMITIVES = [name for name, driver in all_drivers().items() if not driver.primitive]
CLASSES = """ORDER ATTR SEQ INIT WINDOW DIM LAYOUT TAIL OFFSET PAD-IN PAD-OUT UNWRITTEN OOB-W OOB-R NARROW CANCEL
SATURATE NAN EMPTY LIMIT STAGE INDEX32 STATE RACE RANGE ZEROS BIAS"""


def summary(result):
    return {key: int(count) for key, count in re.findall(r"(\w+):(\d+)", result.stdout.splitlines()[-1])}


def findings(words, **settings):
    (job,) = parse_jobs(words.split())
    return {found.subject.name: found for found in audit.audit_job(job, Settings(**settings), (), variants=True)}


def test_the_faults_cover_every_class():
    subjects = [subject for driver in PRIMITIVES for subject in audit.subjects(driver)]
    faults = {subject.name for subject in subjects if subject.kind != CORRECT}
    assert len(faults) >= 100
    assert {subject.kind for subject in subjects} == {*CLASSES.split(), CORRECT}
    assert len({(subject.driver, subject.name) for subject in subjects}) == len(subjects)


@pytest.mark.parametrize(
    "words",
    [
        "--lstm --dt=bf16 --dir=bi --with=bias+h0+c0+peep+proj+lens --cell-clip=2 l2t5mb3slc11sic7dhc19dic7",
        "--lstm --dt=bf16 --with=bias l1t3mb1sic300",
        "--gru --dt=bf16 --dir=bi --with=bias+h0+lens+attention l2t4mb4slc9sic19",
        "--gru --lbr=false --dir=rev --with=bias+h0+attention t4mb3sic9",
        "--elman --dt=bf16 --act=relu --dir=bi --with=bias+h0+lens l2t4mb4slc9sic19",
        "--lrn --dt=bf16 --tag=nChw8c mb2ic19ih5iw3",
        "--lrn --dir=BWD_D --even=low mb2ic19ih5ls4",
        "--concat --sdt=f32 --ddt=s8 --stag=nChw8c:nhwc --dtag=nChw16c 2x5x3x3:2x14x3x3",
        "--contract --dt=bf16 --alg=l1 --axes=1 3x5000",
        "--contract --dt=s8 --alg=sum --axes=0+2 33x2x31",
        "--contract --alg=max --stag=aBx16b --axes=1 4x19x3",
    ],
)
def test_one_problem_catches_every_fault_and_passes_every_variant(words):
    found = findings(words)
    assert len(found) > 25
    assert [name for name, finding in found.items() if finding.misjudged] == []


def test_a_fault_applies_only_where_it_changes_the_maths():
    assert "beta is fixed at 0.75" not in findings("--lrn ic7")
    assert "beta is fixed at 0.75" in findings("--lrn ic7beta0.7")
    # Without c0, the one step never looks at the forget gate; its swap with i still changes i.
    assert "1 is added to the forget bias" not in findings("--lstm --with=bias t1sic4")


def test_a_late_fault_in_a_large_problem_needs_mode_p():
    (job,) = parse_jobs(["--contract", "--axes=1", "2x140000"])
    late = "one element is wrong after call 10"
    others = {plant.subject.name for plant in audit.plants("contract")} - {late}
    assert [bool(audit.audit_job(job, Settings(mode=mode), others, False)[0].failure) for mode in "CP"] == [False, True]


def test_a_broken_fault_does_not_count_as_caught():
    (job,) = parse_jobs(["--lrn", "ic3"])
    plant = audit.Plant(Subject("lrn", "ATTR", "broken"), bool, lambda *_: 1 / 0)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        audit.check(plant, job.problem, audit.rounds(job.problem, None, Settings()), Settings())


def test_the_command_takes_a_runs_arguments_and_shows_blind_spots():
    result = nnbench("audit", "--impl=numba", "--max-ms-per-prb=5", "-v", "--lrn", "--dt=f32,bf16", "mb2ic19ih3")
    counts = summary(result)
    assert result.returncode == 0 and counts["missed"] == counts["false_alarms"] == 0
    assert counts["caught"] > 30 and counts["untried"] > 5
    assert "blind spot: no lrn problem here could show that beta is fixed at 0.75" in result.stdout


def test_one_fill_misses_what_the_others_are_for(tmp_path):
    pairs = tmp_path / "pairs.jsonl"
    result = nnbench("audit", "--fill=random", f"--pairs={pairs}", "--contract", "--alg=max", "--axes=1", "4x9")
    assert result.returncode == 1 and "missed: contract f32: NaN is skipped" in result.stdout
    missed = [pair for pair in map(json.loads, pairs.read_text().splitlines()) if not pair["failure"]]
    assert sum(pair["kind"] != CORRECT for pair in missed) == summary(result)["missed"]


def test_a_failed_variant_fails_the_audit():
    subject = Subject("lrn", CORRECT, "a variant")
    table = AuditTable([subject], every_pair=False)
    table.add("--lrn ic3", "f32", Finding(subject, "", 0.5))
    assert not table.failed
    table.add("--lrn ic4", "f32", Finding(subject, "mismatch: dst", 3.0))
    assert table.failed and "    --lrn ic4  # mismatch: dst" in list(table.lines())


def test_random_problems_catch_nearly_every_pair():
    result = nnbench("audit", "--fuzz=60", "--jobs=2", "--lrn", "--concat", "--contract")
    caught, tried = map(int, re.search(r"pairs caught, all: (\d+) of (\d+)", result.stdout).groups())
    assert tried > 1500 and caught >= 0.99 * tried and summary(result)["false_alarms"] == 0


def test_nothing_to_audit_is_bad_usage():
    assert nnbench("audit").returncode == 2
