import shlex
from itertools import islice

import pytest
from helpers import nnbench
from hypothesis import example, given, settings
from hypothesis import strategies as st

from nnbench import UsageError
from nnbench.drivers import all_drivers
from nnbench.script import expand
from nnbench.script.expand import parse_jobs
from nnbench.script.fuzz import random_jobs

SEEDED = settings(derandomize=True, max_examples=300, deadline=None, database=None)


def listed(text):
    return [shlex.join(job.words) for job in parse_jobs(shlex.split(text))]


def listed_file(folder, content):
    (folder / "batch").write_bytes(content if isinstance(content, bytes) else content.encode())
    return [job.words for job in parse_jobs([f"--batch={folder / 'batch'}"])]


def test_lists_multiply_in_the_drivers_order_and_options_are_state():
    assert listed("--lrn --tag=abx,axb --dt=f32,f16 ic4 --tag= ic5 --reset ic6") == [
        "--lrn mb2ic4",
        "--lrn --tag=axb mb2ic4",
        "--lrn --dt=f16 mb2ic4",
        "--lrn --dt=f16 --tag=axb mb2ic4",
        "--lrn mb2ic5",
        "--lrn --dt=f16 mb2ic5",
        "--lrn mb2ic6",
    ]


def test_a_driver_starts_from_its_defaults_and_has_default_shapes():
    first, *others = listed("--lrn --dt=f16 ic4 --lstm")
    assert first == "--lrn --dt=f16 mb2ic4"
    assert others and all(line.startswith("--lstm l") for line in others)


def test_dt_sets_every_type_and_ddt_follows_the_source():
    assert listed("--concat --ddt=s8 2x3 --dt=f32,f16 2x3") == [
        "--concat --ddt=s8 2x3",
        "--concat 2x3",
        "--concat --sdt=f16 2x3",
    ]


def test_explicit_options_win_over_like():
    assert listed("--lstm --gates=ifzo --like=onnx sic4") == ["--lstm --empty-state=zero l1t1mb2sic4"]


def test_match_filters_each_combination():
    assert listed("--lrn --dt=f32,bf16 --match=bf16 ic4 --reset ic5") == ["--lrn --dt=bf16 mb2ic4", "--lrn mb2ic5"]


@pytest.mark.parametrize(
    ("text", "status", "reason"),
    [
        ("--concat 2x3:3x3", "INVALID_ARGUMENTS", "differ only on axis 1"),
        ("--expect=invalid:axis --concat 2x3:3x3", "PASSED", "rejected"),
        ("--lstm --dt=u8 --expect=invalid:f32 sic4", "PASSED", "rejected"),
        ("--expect=invalid:type --concat 2x3:3x3", "FAILED", "another cause"),
        ("--expect=invalid --concat 2x3:2x3", "FAILED", "accepted"),
        ("--concat --attr-post-ops=relu 4x4:4x1", "SKIPPED", "post-ops"),
    ],
)
def test_verdicts_that_need_no_implementation(text, status, reason):
    (job,) = parse_jobs(text.split())
    assert job.settled[0] == status
    assert reason in job.settled[1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("--lrn --tga=nchw ic4", "did you mean --tag"),
        ("--lrn --alg=acros ic4", "did you mean across"),
        ("--lrn --dt=f61 --dt=f32 ic4", "--dt=f61"),
        ("--lrn ic4 --dt=f16", "no problem follows"),
        ("--lrn ic4 --dt=f16 --lstm", "no problem follows"),
        ("--batch=smoke --match=lstm", "no problem follows"),
        ("--lrn --dt f16 ic4", "expected --dt="),
        ("--lrn --dt=f32, f16 ic4", "empty member"),
        ("--lrn ic4q7", "at 'q7'"),
        ("--lrn mb2", "ic is required"),
        ("--lrn --axis=1 ic4", "goes after --concat"),
        ("ic4", "name a driver first"),
        ("--batch=smok", "did you mean smoke"),
        ("--contract " + "x".join("1" * 13), "limit of 12"),
    ],
)
def test_bad_usage_names_the_cause(text, message):
    with pytest.raises(UsageError, match=message):
        listed(text)


def test_bad_usage_is_one_line_with_file_and_line(tmp_path):
    (tmp_path / "b").write_text("--lrn\nic4\n--dt=f33 ic5\n")
    result = nnbench("--batch=b", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr == "nnbench: b:3: --dt=f33: expected one of f32, f16, bf16 (did you mean f32?)\n"


CLEAN = '--lrn --dt=f32,f16 # it\'s a comment\nic4_n"first layer" ic5\n'


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        CLEAN.replace(" --", "\t\u00a0--").replace("\n", "\n\n"),
        CLEAN.replace("--lrn --dt=f32,f16", "--LRN --Dt=F32,F16").replace("ic", "IC"),
        CLEAN.replace("--lrn --", "\u2013lrn \u2014").replace('"first layer"', "\u201cfirst layer\u201d"),
        CLEAN.replace("f32,", "f32,\\\n   ").replace(" ic5", " \\\n ic5"),
    ],
)
def test_files_as_people_save_them(tmp_path, saved):
    assert listed_file(tmp_path, saved) == listed_file(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [(CLEAN.encode("utf-16"), "UTF-8"), ('--lrn ic4n"open', "quote"), ("--lrn --mode=P ic4", "unknown|run option")],
)
def test_unreadable_files_name_the_cause(tmp_path, content, message):
    with pytest.raises(UsageError, match=message):
        listed_file(tmp_path, content)


def test_batches_nest_repeat_and_share_state(tmp_path):
    (tmp_path / "où donc").mkdir()
    (tmp_path / "où donc/inner").write_text("--batch=sibling --dt=f16")
    (tmp_path / "où donc/sibling").write_text("ic4")
    found = listed_file(tmp_path, '--lrn "--batch=où donc/inner" --batch="où donc/inner" ic5')
    assert found == [("--lrn", "mb2ic4"), ("--lrn", "--dt=f16", "mb2ic4"), ("--lrn", "--dt=f16", "mb2ic5")]


def test_limits_are_refused_by_name(tmp_path, monkeypatch):
    with pytest.raises(UsageError, match="cycle: batch -> batch"):
        listed_file(tmp_path, "--batch=batch")
    for depth in range(40):
        (tmp_path / f"n{depth}").write_text(f"--batch=n{depth + 1}")
    with pytest.raises(UsageError, match="32 levels"):
        listed_file(tmp_path, "--batch=n0")
    many = ",".join(["1"] * 200)
    with pytest.raises(UsageError, match=f"limit of {expand.MAX_PROBLEMS} problems"):
        listed(f"--lstm --l={many} --t={many} --mb={many} sic4")
    with pytest.raises(UsageError, match=f"limit of {expand.MAX_PROBLEMS} problems"):
        listed(f"--lstm --l={many} --t={many}" + " sic4" * 51)


def test_a_doubling_tower_of_batches_is_refused_before_it_is_expanded(tmp_path):
    for depth in range(30):
        (tmp_path / f"n{depth}").write_text(f"--batch=n{depth + 1} --batch=n{depth + 1}")
    (tmp_path / "n30").write_text("ic4")
    with pytest.raises(UsageError, match="limit"):
        listed_file(tmp_path, "--lrn --batch=n0")


def test_every_repro_line_parses_back_to_its_problem():
    for job in islice(random_jobs([], seed=1, elements=50_000), 1500):
        (again,) = parse_jobs(shlex.split(str(job.problem)))
        assert again.problem == job.problem


@SEEDED
@given(st.text(st.characters(categories=["L", "N", "P", "S", "Zs"]), min_size=1, max_size=12))
@example('"quoted"')
@example("it\u2019s")
def test_a_name_survives_the_command_line_and_a_batch_file(tmp_path_factory, name):
    problem = parse_jobs(["--lrn", "ic4"])[0].problem.replace(name=name)
    assert parse_jobs(shlex.split(str(problem)))[0].problem == problem
    assert listed_file(tmp_path_factory.getbasetemp(), str(problem)) == [tuple(problem.words())]


FLAGS = sorted({option.flag for driver in all_drivers().values() for option in driver.options})
PIECES = [
    *"0123456789x:+,-._ne",
    "mb",
    "ic",
    "sic",
    "ih",
    "dic",
    "ls",
    "f16",
    "aBx8b",
    "none",
    "tanh",
    "1e99",
    "\0",
    "²",
]
VALUES = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)


@SEEDED
@given(
    st.sampled_from(list(all_drivers())),
    st.lists(VALUES | st.builds("{}={}".format, st.sampled_from(FLAGS), VALUES), max_size=4),
)
def test_any_tokens_give_jobs_or_one_line(driver, tokens):
    try:
        jobs = parse_jobs([f"--{driver}", *tokens])
    except UsageError as error:
        assert "\n" not in str(error)
    else:
        assert all(job.problem or job.settled for job in jobs)


@pytest.mark.parametrize("driver", all_drivers())
def test_help_has_every_option_and_examples_that_parse(driver):
    text = nnbench(f"--{driver}", "--help").stdout
    assert all(option.flag in text for option in all_drivers()[driver].options)
    for line in all_drivers()[driver].examples:
        assert line in text
        assert not any(job.settled for job in parse_jobs(line.split()))


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("--ls", "--lstm"),
        ("--lrn --ev", "--even="),
        ("--lrn --dt=f32,b", "f32,bf16"),
        ("--batch=perf-c", "perf-cpu"),
        ("fu", "fuzz"),
    ],
)
def test_bash_completes_drivers_options_and_batches(line, wanted):
    assert nnbench("completion", "bash", f"--line=nnbench {line}").stdout.split() == [wanted]
