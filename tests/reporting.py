"""What the tests of exit codes, reports and replays share. They use only the command, as a user does."""

import csv
import json
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import pytest

P = "--concat", "2x3:2x5"
SUFFIXES = ".jsonl", ".csv", ".xml", ".md", ".html"
REPORTS = [f"--report=r{suffix}" for suffix in SUFFIXES]
# While the file `hold` exists, it waits at a problem of nine rows.
PLUG_IN = """
import pathlib, time
import numpy as np

def concat(problem, tensors):
    *sources, dst = tensors.values()
    while dst.dims[0] == 9 and pathlib.Path("hold").exists():
        pathlib.Path("held").touch()
        time.sleep(0.01)

    def run():
        values = np.concatenate([source.read() for source in sources], problem.axis)
        {fault}
        dst.write(values)

    return run
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_plug_in("good.py")
    write_plug_in("bad.py", "values = values[:, ::-1]")


def write_plug_in(name, fault=""):
    Path(name).write_text(PLUG_IN.format(fault=fault))


def records(path="r.jsonl"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


@contextmanager
def held_run(*arguments, lines):
    """A run that waits at its problem of nine rows, once r.jsonl has so many lines. It is killed at the end."""
    Path("hold").touch()
    Path("held").unlink(missing_ok=True)
    command = [sys.executable, "-m", "nnbench", *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + 60
            while not (Path("held").exists() and Path("r.jsonl").exists() and count_lines("r.jsonl") >= lines):
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.02)
            yield process
        finally:
            process.kill()
            Path("hold").unlink(missing_ok=True)


def count_lines(path):
    return Path(path).read_bytes().count(b"\n")


def formats_that_fail(stem="r"):
    junit = ElementTree.parse(f"{stem}.xml").getroot()
    rows = csv.DictReader(Path(f"{stem}.csv").read_text().splitlines())
    shown = {
        "xml": int(junit.get("failures")) > 0 and junit.find(".//failure") is not None,
        "csv": any(row["status"] == "FAILED" for row in rows),
        "md": "The run FAILED" in Path(f"{stem}.md").read_text(),
        "html": "The run FAILED" in Path(f"{stem}.html").read_text(),
    }
    return {name for name, fails in shown.items() if fails}


EVERY_FORMAT = {"xml", "csv", "md", "html"}
