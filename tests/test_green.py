"""Exit code 0 means that something was checked, that every plug-in ran, and that nothing failed. Reports agree."""

import re
import signal
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml
from helpers import ROOT
from helpers import nnbench as command
from reporting import EVERY_FORMAT, REPORTS, P, folder, formats_that_fail, held_run, write_plug_in  # noqa: F401

import nnbench

REJECTED = "--concat", "--expect=invalid", "2x3:3x5"
THREE = "--concat", "2x1:2x1", "9x1:9x1", "2x2:2x2"


def test_a_green_run_is_green_in_every_format():
    assert command("--impl=good.py", *P, "--lrn", "ic4", *REJECTED, *REPORTS).returncode == 0
    assert formats_that_fail() == set()
    assert command("report", "r.jsonl").returncode == command("compare", "r.jsonl", "r.jsonl").returncode == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--impl=empty.py", *P, *REJECTED], "empty.py ran no problem"),
        (["--impl=empty.py,numpy", *P], "empty.py ran no problem"),
        (["--impl=file,numpy", *P], "file ran no problem"),
        (["--impl=numpy", "--lrn", "ic4"], "nothing was checked"),
        (["--impl=numpy", "--match=nothing", *P], "nothing was checked"),
        (["--impl=numpy", "--fail-on=skipped", "--fail-on=mistrusted", *P, "--lrn", "ic4"], "1 SKIPPED"),
        (["--impl=./bad.py", "--impl=numpy", *P], ""),
    ],
    ids=["rejections", "beside", "file", "skipped", "no-problem", "two-fail-on", "two-impl"],
)
def test_a_run_that_is_not_green_says_so_everywhere(arguments, message):
    Path("empty.py").touch()
    result = command(*arguments, *REPORTS)
    assert (result.returncode, message in result.stderr) == (1, True)
    assert formats_that_fail() == EVERY_FORMAT
    with pytest.raises(AssertionError, match=message or "1 of 2 tests failed"):
        nnbench.check(arguments)


def test_a_converted_report_keeps_the_runs_fail_on():
    command("--impl=numpy", "--fail-on=skipped", *P, "--lrn", "ic4", "--report=run.jsonl")
    assert command("report", "run.jsonl", *REPORTS).returncode == 0
    assert formats_that_fail() == EVERY_FORMAT


def test_fuzz_fails_a_plug_in_that_ran_nothing():
    Path("empty.py").touch()
    result = command("fuzz", "--impl=empty.py,numpy", "--count=5", "--elements=50", "--concat")
    assert (result.returncode, "empty.py ran no problem" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    "words",
    [
        *("--impl=", "--fail-on=", "--fill=", "--impl==good.py", "--seed=1 --seed=2", "--mode=C --mode=L"),
        *("--shard=1/2 --shard=1/1", "--engine=gpu --engine=cpu", "--dump=a --dump=b", "--timeout=1 --timeout=2"),
    ],
)
def test_an_option_is_never_dropped(words):
    with pytest.raises(nnbench.UsageError, match=words.partition("=")[0]):
        nnbench.run([*words.split(), *P], "numpy")


def test_lists_add_up_and_a_value_may_be_said_again():
    (record,) = nnbench.run(["--fill=sharp", "--seed=3", "--fill=special", "--seed=3", *P], "numpy")
    assert record.repro.startswith("--seed=3 --fill=sharp,special ")


def test_implementations_of_one_name_are_told_apart():
    assert [record.impl for record in nnbench.check(P, ["good.py", "good.py"])] == ["good.py", "good.py#2"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_cut_run_is_not_green(number):
    command("--impl=good.py", *THREE, *REPORTS, "--report=old.jsonl")
    Path("r.jsonl").unlink()
    with held_run("--impl=good.py", *THREE, *REPORTS, lines=1) as process:
        process.send_signal(number)
        process.wait()
    if number == signal.SIGTERM:
        assert formats_that_fail() == EVERY_FORMAT
    else:
        assert not Path("r.xml").exists()
    result = command("report", "r.jsonl", *REPORTS[1:])
    assert (result.returncode, "cut short: it has 1 of 3 tests" in result.stderr) == (1, True)
    assert formats_that_fail() == EVERY_FORMAT
    assert command("compare", "r.jsonl", "old.jsonl").returncode == 1


@pytest.mark.parametrize("text", ["def concat(:", "import nnbench\nraise nnbench.Unavailable('no card')", None])
def test_a_run_that_cannot_start_leaves_no_green_report_and_loses_none(text):
    command("--impl=good.py", *P, *REPORTS, "--report=old.jsonl")
    green = {path.name: path.read_bytes() for path in Path().glob("r.*")}
    Path("good.py").unlink()
    if text:
        Path("good.py").write_text(text)
    for _ in range(2):
        assert command("--impl=good.py", *P, *REPORTS).returncode == 2
        assert formats_that_fail() == EVERY_FORMAT
    result = command("compare", "old.jsonl", "r.jsonl")
    assert (result.returncode, "same" in result.stdout) == (1, False)
    assert {name: Path(f"{name}.nnbench-old").read_bytes() for name in green} == green
    write_plug_in("good.py")
    assert command("--impl=good.py", *P, *REPORTS).returncode == 0
    assert {path.name for path in Path().glob("*r.*")} == green.keys()


def test_report_and_compare_want_every_shard_once():
    for shard in "1/2", "2/2", "2/3":
        name = shard.replace("/", "of")
        run = command("--impl=numpy", *THREE, f"--shard={shard}", f"--report={name}.jsonl", *REPORTS[1:])
        assert (run.returncode, formats_that_fail()) == (0, set())
    command("--impl=numpy", "--seed=1", *THREE, "--shard=2/2", "--report=other.jsonl")
    Path("copy.jsonl").write_bytes(Path("2of2.jsonl").read_bytes())
    Path("empty.jsonl").touch()
    for names, message in {
        "2of2 1of2": "",
        "1of2 2of3": "",
        "1of2": "shard 2/2 is missing",
        "1of2 other": "shard 2/2 is missing",
        "1of2 2of2 copy": "shard 2/2 is given twice",
        "1of2 2of2 empty": "empty.jsonl holds no records",
    }.items():
        result = command("report", *(f"{name}.jsonl" for name in names.split()), *REPORTS)
        assert (result.returncode, message in result.stderr) == (1 if message else 0, True), names
        assert formats_that_fail() == (EVERY_FORMAT if message else set())
    assert command("compare", "1of2.jsonl", "1of2.jsonl").returncode == 1


def test_a_merge_that_lacks_a_file_leaves_no_green_report():
    nnbench.check(["--impl=numpy", *P, "--report=run.jsonl", *REPORTS])
    assert command("report", "run.jsonl", "absent.jsonl", *REPORTS).returncode == 2
    assert formats_that_fail() == EVERY_FORMAT


@pytest.mark.parametrize("arguments", [["--impl=bad.py", *P], ["--impl=numpy", "--lrn", "ic4"], ["--mode=L", *P]])
def test_compare_wants_a_passing_test(arguments):
    nnbench.run([*arguments, *REJECTED, "--report=r.jsonl"])
    assert command("compare", "r.jsonl", "r.jsonl").returncode == 1


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [
        ("values[0, 0] = 12345", "same:2"),
        ("values[:] = 12345", "worse:1"),
        ("raise ValueError", "worse:1"),
        ("raise __import__('nnbench').Unsupported('hidden')", "missing:1"),
    ],
)
def test_compare_sees_a_failure_get_worse(fault, verdict):
    write_plug_in("old.py", "values[0, 0] = 12345")
    write_plug_in("new.py", fault)
    for name in "old", "new":
        nnbench.run([f"--impl=mine={name}.py,numpy", *P, f"--report={name}.jsonl"])
    result = command("compare", "old.jsonl", "new.jsonl")
    assert (result.returncode, verdict in result.stdout) == (0 if verdict == "same:2" else 1, True)


def test_compare_wants_every_test():
    nnbench.run(["--impl=numpy", *THREE, "--report=old.jsonl"])
    nnbench.run(["--impl=numpy", *THREE[:-1], "--report=new.jsonl"])
    assert command("compare", "old.jsonl", "new.jsonl").returncode == 1
    assert command("compare", "new.jsonl", "old.jsonl").returncode == 0


# Of junit-10.xsd: each element's required attributes, its optional ones that we write, and its children.
JUNIT = {
    "testsuites": ("", "name time tests failures errors", "testsuite"),
    "testsuite": ("name tests failures errors", "time skipped", "testcase system-out"),
    "testcase": ("name", "time classname", "skipped error failure system-out system-err"),
    "system-out": ("", "", ""),
    **dict.fromkeys(("skipped", "error", "failure"), ("", "type message", "")),
}


def test_junit_has_only_what_its_schema_allows():
    Path("empty.py").touch()
    nnbench.run(["--impl=bad.py,empty.py,numpy", *P, "2x3:3x5", "--report=r.xml"])
    elements = list(ElementTree.parse("r.xml").iter())
    assert {element.tag for element in elements} == JUNIT.keys()
    for element in elements:
        required, optional, children = (set(names.split()) for names in JUNIT[element.tag])
        assert required <= element.attrib.keys() <= required | optional
        assert {child.tag for child in element} <= children
        assert re.fullmatch(r"[0-9]+(\.[0-9]{0,3})?", element.get("time", "0")) or element.tag == "testcase"


def test_the_sample_job_gets_its_submodule_and_times_after_a_failure():
    checkout, *steps = yaml.safe_load((ROOT / "examples/ci-job.yml").read_text())["jobs"]["nnbench"]["steps"]
    assert checkout["with"]["submodules"]
    conditions = {step.get("name"): step.get("if") for step in steps}
    assert conditions["Time"] == conditions["Summarise"] == "${{ !cancelled() }}"
