"""The console, the report files, and the report and compare commands."""

import csv
import os
import pty
import re
import shutil
import subprocess
import sys
import tracemalloc
from contextlib import redirect_stdout, suppress
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import numpy as np
import pytest
from helpers import ROOT, nnbench
from rich.cells import cell_len

from nnbench.errors import UsageError
from nnbench.record import Record
from nnbench.report import jsonl
from nnbench.report.changes import changes
from nnbench.report.columns import table_lines
from nnbench.report.console import Console
from nnbench.report.files import Reports, check_report_paths
from nnbench.report.jsonl import read_records
from nnbench.report.table import Table
from nnbench.report.template import Template
from nnbench.settings import Impl

SUFFIXES = (".jsonl", ".csv", ".xml", ".md", ".html")
NAME = '=1+1 [bold]<img src=x onerror="document.title=1">|*a*\x1b[2J\u202e\nb'
LAUNCH = [sys.executable, "-m", "nnbench"]


def record(impl="numba", ms=None, shape="mb2ic4", name="", driver="lrn", **fields):
    problem = f"--{driver} " + (f"'{shape}_n{name}'" if name else shape)
    timing = {"median_ms": ms, "min_ms": ms / 2, "noise": 0.01, "samples": 30} if ms else {}
    usual = {"status": "PASSED", "input_bytes": 10**6, "output_bytes": 10**6, "device": "cpu", "repro": problem}
    return Record(
        driver=driver, problem=problem, name=name, impl=impl, role=Impl(impl, impl).role, **usual | timing | fields
    )


def save(path, records):
    with Reports([path]) as reports:
        for each in records:
            reports.add(each)
    return path


def shown(capsys, records, **options):
    with Console(**options) as console:
        for each in records:
            console.add(each)
    return capsys.readouterr().out.splitlines()


def speedups(records, baseline=None):
    [section] = Table(records, baseline).sections
    return [{impl: cell.speedup for impl, cell in row.cells.items()} for row in section.rows]


def test_a_pipe_gets_result_lines_skips_and_the_summary(capsys):
    records = [
        record(bound_used=0.25, elapsed_ms=3),
        record(status="FAILED", reason="mismatch", detail="one\ntwo"),
        *[record(status="SKIPPED", reason="post-ops")] * 2,
        record(status="INVALID_ARGUMENTS"),
    ]
    lines = shown(capsys, records)
    assert lines[:4] == [
        "0:PASSED (3 ms) __REPRO: --lrn mb2ic4",
        "1:FAILED (mismatch) (0 ms) __REPRO: --lrn mb2ic4",
        "    one",
        "    two",
    ]
    assert lines[-2:] == [
        "skipped 2: post-ops",
        "tests:5 passed:1 skipped:2 mistrusted:0 unimplemented:0 invalid_arguments:1 failed:2 listed:0",
    ]
    assert "(bound used: 0.25)" in shown(capsys, records, verbose=True)[0]
    assert shown(capsys, records, purpose="fuzz")[0].startswith("1:FAILED")


def test_speedups_are_over_the_fastest_peer():
    records = [record("numba", 1), record("torch", 4), record("onednn", 2)]
    records.append(record("numpy", 0.5, status="FAILED", kind="timing"))
    assert speedups(records) == [{"numba": 2, "torch": 0.5, "onednn": 1, "numpy": None}]
    assert speedups(records, "torch")[0]["numba"] == 4
    assert speedups([record("opencl", 3), record("numba", 1)]) == [{"opencl": 1, "numba": 3}]
    assert speedups([record("mine", 1), record("torch", 3)]) == [{"mine": 3, "torch": 1}]
    assert speedups([record("old", 2), record("new", 1)]) == [{"old": 1, "new": 2}]


def test_a_driver_has_columns_only_for_what_ran_it(capsys):
    records = [record("numba"), record("numpy", status="SKIPPED"), record("numpy", shape="2x3", driver="concat")]
    lines = shown(capsys, records, purpose="report")
    assert [line.split() for line in lines if line.startswith(("lrn", "concat"))] == [
        ["lrn", "numba"],
        ["concat", "numpy"],
    ]


def test_the_mean_is_geometric_and_leaves_out_failures(capsys):
    records = []
    for shape, ms, status in ("ic1", 2, "PASSED"), ("ic2", 0.5, "PASSED"), ("ic3", 0.001, "FAILED"):
        records += [record("numba", ms, shape, status=status, limit_share=1 / ms), record("torch", 4, shape)]
    text = "\n".join(shown(capsys, records, timed=True))
    assert re.search(r"ic1 +ok 2.00 ms +1.00 +50% 2.00x", text)
    assert re.search(r"ic3 +FAIL\? 1.00 us", text)
    assert re.search(r"geometric mean +2/3 +2.00 +100% 4.00x", text)
    assert "warning: numba, lrn ic2: beats the machine's limit" in text


@pytest.mark.parametrize("count", range(1, 10))
@pytest.mark.parametrize("name", ["", "层" * 50])
def test_the_table_fits_80_columns(count, name):
    shapes = "2x3:2x3", ":".join(["32x64x28x28"] * 300)
    records = [
        record(f"/a/long/path/to/impl{n}.py", 123.4, shape, name, "concat", limit_share=0.5, bound_used=0.012)
        for shape in shapes
        for n in range(count)
    ]
    lines = list(table_lines(Table(records), 80, verbose=True))
    assert max(map(cell_len, lines)) <= 80
    assert "\n".join(lines).count("123 ms") == 2 * count


def test_perf_template(capsys):
    records = [msgspec.structs.replace(record(ms=2, name="x y", mean_ms=3), problem="--lrn --tag=nhwc 'ic4_nx y'")]
    template = "%idx%,%name%,%desc%,%tag%,%dt%,%axis%,%-time%,%0time%,%=time%,%Mibytes%,%-Gbw%"
    assert shown(capsys, records, timed=True, template=Template(template, {"lrn": {"dt": "f32"}}))[1:3] == [
        "idx,name,desc,tag,dt,axis,min_time,avg_time,median_time,Mibytes,min_Gbw",
        "1,x y,ic4,nhwc,f32,,1,3,2,1,2",
    ]
    with pytest.raises(UsageError, match="did you mean time"):
        Template("%tmie%", {})


def test_listing_keeps_no_records():
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere), Console("list") as console:
        tracemalloc.start()
        for number in range(10_000):
            console.add(record(shape=f"ic{number}", status="LISTED"))
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 200_000


@pytest.mark.parametrize("words", [["--help"], ["--mode=L", "--lrn", "ic4"]])
def test_listing_and_help_load_no_large_library(words):
    run = subprocess.run([sys.executable, "-X", "importtime", *LAUNCH[1:], *words], capture_output=True, text=True)
    assert run.returncode == 0
    assert not re.search(r"\| +(rich|jinja2|numpy|junitparser)$", run.stderr, re.MULTILINE)


def test_a_terminal_gets_a_bar_and_a_table_instead_of_lines():
    ours, theirs = pty.openpty()
    command = [*LAUNCH, "--impl=numpy", "--concat", "2x3:2x4_n[red]x", "2x3:3x4_n[bold]y"]
    with subprocess.Popen(command, stdout=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        output = b""
        with suppress(OSError):  # Linux ends a terminal's output with an error
            while chunk := os.read(ours, 4096):
                output += chunk
    os.close(ours)
    text = output.decode()
    assert "left" in text
    assert "0:PASSED" not in text
    assert re.search(r"1:INVALID_ARGUMENTS.*\[bold\]y", text)
    assert re.search(r"\[red\]x 2x3:2x4 +PASSED", text)
    assert text.splitlines()[-1].startswith("tests:2 passed:1")


@pytest.fixture
def converted(tmp_path):
    records = [
        record("numba", 1, name=NAME, status="FAILED", reason=NAME, detail=f"</pre>\n\n{NAME}", warnings=(NAME,)),
        record("torch", 2, name=NAME, bandwidth=1e10, limit_share=0.1),
        record("numba", 3, "t2sic4", driver="lstm", flops=10**7, peak_flops=1e11, bandwidth=1e10),
        record("torch", 12, "t2sic4", driver="lstm", flops=10**7),
        record("numba", None, "ic8", status="SKIPPED", reason=NAME),
    ]
    run = nnbench("report", save(tmp_path / "run.jsonl", records), *(f"--report={tmp_path}/out{s}" for s in SUFFIXES))
    assert (run.returncode, run.stderr) == (0, "")
    assert read_records(tmp_path / "out.jsonl") == records
    return {suffix: (tmp_path / f"out{suffix}").read_text() for suffix in SUFFIXES[1:]} | {"console": run.stdout}


def test_a_name_stays_text_in_every_format(converted):
    assert all(text.replace("\n", "").isprintable() for text in converted.values())
    assert "[bold]" in converted["console"]
    rows = list(csv.DictReader(converted[".csv"].splitlines()))
    assert [row["median_ms"] for row in rows] == ["1.0", "2.0", "3.0", "12.0", ""]
    assert not any(text.startswith(("=", "+", "-", "@")) for row in rows for text in row.values())
    junit = ElementTree.fromstring(converted[".xml"])
    assert [junit.get("tests"), junit.get("failures"), len(junit.findall(".//skipped"))] == ["5", "1", 1]
    assert junit.find(".//failure").get("message").startswith("=1+1 [bold]<img")
    assert "<img" not in converted[".md"] + converted[".html"]
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in re.findall(r"^\|.*", converted[".md"], re.MULTILINE)} == {4}


def test_the_page_works_in_a_browser(converted, tmp_path):
    browser = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not browser:
        pytest.skip("no Chromium or Chrome is on the PATH")
    assert not re.search(r"<[^<>]*\s(src|href)=\"|url\(|@import", converted[".html"])
    visitor = """<script>
      const all = selector => [...document.querySelectorAll(selector)];
      const times = () => all("tbody tr:not([hidden])").map(row => row.cells[5].dataset.value);
      const seen = {title: document.title, images: all("img").length, failures: all(".failure").length};
      seen.drawn = ["circle", "polyline", ".bar"].map(s => all(s).filter(e => e.getBoundingClientRect().height).length);
      for (const order of ["up", "down"]) { all("th button")[5].click(); seen[order] = times(); }
      all("input")[0].value = "LSTM torch";
      all("input")[0].dispatchEvent(new Event("input"));
      document.body.textContent = JSON.stringify({...seen, filtered: times()});
    </script>"""
    (page := tmp_path / "visited.html").write_text(converted[".html"].replace("</body>", f"{visitor}</body>"))
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)  # it does not start as root otherwise
    run = subprocess.run([browser, *flags, "--dump-dom", page.as_uri()], capture_output=True, text=True, timeout=120)
    assert msgspec.json.decode(re.search("<body>({.*})", run.stdout)[1]) == {
        "title": "nnbench report",
        "images": 0,
        "failures": 1,
        "drawn": [3, 1, 1],
        "up": ["1.0", "2.0", "3.0", "12.0", ""],
        "down": ["12.0", "3.0", "2.0", "1.0", ""],
        "filtered": ["12.0"],
    }


def test_shards_merge_in_the_order_of_the_run(tmp_path):
    records = [record(shape=f"ic{index}", index=index) for index in range(5)]
    shards = save(tmp_path / "a.jsonl", records[1::2]), save(tmp_path / "b.jsonl", records[::2])
    assert nnbench("report", *shards, f"--report={tmp_path / 'all.jsonl'}").returncode == 0
    assert read_records(tmp_path / "all.jsonl") == records
    assert nnbench("report", *shards, f"--report={shards[0]}").returncode == 2


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_run_without_records_keeps_an_old_report(suffix, tmp_path):
    (path := tmp_path / f"old{suffix}").write_text("old")
    assert save(path, []).read_text() != "old"
    assert (tmp_path / f"old{suffix}.nnbench-old").read_text() == "old"
    assert save(tmp_path / f"new{suffix}", []).exists()
    assert len(list(tmp_path.iterdir())) == 3


def test_each_record_is_on_disk_at_once(tmp_path):
    with Reports([path := tmp_path / "run.jsonl"]) as reports:
        reports.add(record(name="\udcff"))
        assert [each.name for each in read_records(path)] == ["\\udcff"]


@pytest.mark.parametrize(("cut", "kept", "code"), [(0, 2, 0), (1, 2, 0), (40, 1, 1)])
def test_a_last_record_that_was_cut_off_is_left_out(cut, kept, code, tmp_path):
    records = [record(index=index) for index in range(2)]
    path = save(tmp_path / "run.jsonl", records)
    os.truncate(path, path.stat().st_size - cut)
    assert read_records(path) == records[:kept]
    assert nnbench("report", path).returncode == code


@pytest.mark.parametrize(
    ("fields", "stored"),
    [
        ({"versions": {"a\udcff": np.str_("1"), 2: None}}, {"versions": {"a\\udcff": "1", "2": "None"}}),
        ({"device": 7, "flops": np.int64(3), "noise": np.float32(0.5)}, {"device": "7", "flops": 3, "noise": 0.5}),
        ({"median_ms": -1.0}, {"median_ms": None, "warnings": ("median_ms could not be stored",)}),
        ({"elapsed_ms": float("nan"), "flops": 10**99}, {"elapsed_ms": 0, "flops": 0}),
        ({"detail": "x" * (17 << 20)}, {"detail": "x" * (1 << 17)}),
    ],
    ids=["versions", "scalars", "negative", "nan", "long"],
)
def test_no_content_of_a_record_costs_a_report(fields, stored, tmp_path):
    with Reports([tmp_path / f"run{suffix}" for suffix in SUFFIXES]) as reports:
        reports.add(record(ms=1, **fields))
    (found,) = read_records(tmp_path / "run.jsonl")
    assert {name: getattr(found, name) for name in stored} == stored
    assert len(list(tmp_path.iterdir())) == len(SUFFIXES)


@pytest.mark.parametrize("digest", ["a", "b", ""])
def test_shards_of_different_versions_get_a_warning(digest, tmp_path):
    run = {"run": "r", "run_problems": 2, "shards": 2, "shard_tests": 1}
    first = save(tmp_path / "1.jsonl", [record("mine", impl_digest="a", **run)])
    second = save(tmp_path / "2.jsonl", [record("mine", impl_digest=digest, index=1, shard=2, **run)])
    result = nnbench("report", first, second)
    assert (result.returncode, "different versions of mine" in result.stderr) == (0, digest == "b")


@pytest.mark.parametrize("name", ["run.txt", "run", "absent/run.csv", "folder.md"])
def test_a_bad_report_path_is_refused_untouched(name, tmp_path):
    (tmp_path / "folder.md").mkdir()
    with pytest.raises(UsageError, match=name):
        check_report_paths([tmp_path / "good.jsonl", tmp_path / name])
    assert [path.name for path in tmp_path.iterdir()] == ["folder.md"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_file_that_cannot_grow_is_a_usage_error(suffix, tmp_path):
    resource = pytest.importorskip("resource")
    run = save(tmp_path / "run.jsonl", [record(shape=f"ic{size}") for size in range(99)])
    full = nnbench(
        "report",
        run,
        f"--report={tmp_path}/out{suffix}",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert full.returncode == 2
    assert re.fullmatch("nnbench: cannot write .*: File too large\n", full.stderr)
    assert not list(tmp_path.glob(".*"))


def test_a_report_saved_on_windows_reads(tmp_path):
    path = save(tmp_path / "run.jsonl", [record(), record()])
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert read_records(path) == [record(), record()]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"schema":1,"driver"\n', "not a record"),
        (b"\xff\xfe[", "not a record"),
        (b'{"schema":2}', "its schema is 2"),
        (b'{"schema":1}', "missing required field"),
        (msgspec.json.encode(record(ms=-1)), "median_ms is out of range"),
        (msgspec.json.encode(record(run="r", run_problems=1, shards=0)), "its place in its run"),
        (b'{"schema":1,"x":' + b"[" * 5000 + b"\n", "not a record"),
        (b" " * 20_000 + jsonl.encode(record()), "longer than"),
        (jsonl.encode(record()).replace(b"\n", b"\r") * 2, "not a record"),
    ],
    ids=["cut", "binary", "newer", "incomplete", "negative", "shard", "deep", "long", "carriage-returns"],
)
def test_a_damaged_report_gets_one_line(line, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(jsonl, "MAX_LINE_BYTES", 10_000)
    (path := tmp_path / "run.jsonl").write_bytes(jsonl.encode(record()) + line)
    with pytest.raises(UsageError, match=rf"^\S*run.jsonl:2: .*{cause}.*$"):
        read_records(path)


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        (record(ms=1), record(ms=1.15), "slower"),
        (record(ms=1), record(ms=0.85), "faster"),
        (record(ms=1), record(ms=1.04), "same"),
        (record(ms=1), record(ms=1.15, noise=0.2), "inconclusive"),
        (record(ms=1), record(ms=1, noise=0.2), "inconclusive"),
        (record(ms=1), record(ms=2, noise=0, samples=1), "inconclusive"),
        (record(ms=1), record(), "inconclusive"),
        (record(), record(), "same"),
        (record(ms=1), record(ms=0.1, status="FAILED"), "broken"),
        (record(), record(status="SKIPPED"), "broken"),
        (record(status="SKIPPED"), record(status="FAILED"), "broken"),
        (record(ms=1, status="FAILED"), record(ms=2, status="FAILED"), "same"),
        (record(status="FAILED"), record(), "fixed"),
        (record(status="FAILED", bound_used=2), record(status="FAILED", bound_used=2000), "worse"),
        (record(status="FAILED", bound_used=2), record(status="FAILED", bound_used=1.5), "same"),
        (record(status="MISTRUSTED"), record(status="SKIPPED"), "missing"),
    ],
)
def test_verdicts_of_compare(old, new, verdict):
    assert [change.verdict for change in changes([old], [new], 0.05)] == [verdict]


def test_exit_codes_of_compare(tmp_path):
    old = save(tmp_path / "old.jsonl", [record(ms=1), record(ms=5), record(ms=1, shape="ic9")])
    new = save(tmp_path / "new.jsonl", [record(ms=1.15, device="another"), record(ms=5, device="another")])
    run = nnbench("compare", old, new)
    assert run.returncode == 1
    assert run.stdout.splitlines()[-1] == "tests:3 slower:1 missing:1 same:1"
    assert "the machines differ" in run.stderr
    assert nnbench("compare", old, new, "--threshold=20%").returncode == 1
    save(old, read_records(old)[:2])
    assert nnbench("compare", old, new).returncode == 1
    assert nnbench("compare", old, new, "--threshold=20%", "--fail-on=missing").returncode == 0
    assert nnbench("compare", old, new, "--threshold=0.2").returncode == 2
    assert nnbench("compare", old, save(tmp_path / "empty.jsonl", [])).returncode == 1


def test_every_field_of_a_record_is_documented():
    documented = re.findall(r"`(\w+)`", (ROOT / "docs/reports.md").read_text())
    assert set(Record.__struct_fields__) <= set(documented)
