"""The manual's examples, run in the order in which each page gives them."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

import nnbench
from nnbench.cli import SUBCOMMANDS, command_named
from nnbench.cli.options import flags_of

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```([\w .]*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
# Commands with these take long, or need a device or a file of the reader's, so their problems are only listed.
COSTLY = ("--mode=P", "--batch", "--engine=gpu", "--impl", "--load", "--cluster")


def run_session(text):
    """Each line after a command must be in its output, where ... stands for anything."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for command, *wanted in (step.splitlines() for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]):
        result = subprocess.run(command, shell=True, capture_output=True, text=True, env=environment)
        assert result.returncode in (0, 1) and "Traceback" not in result.stderr, (command, result.stderr)
        for line in wanted:
            assert re.search(".*".join(map(re.escape, line.split("..."))), result.stdout), (command, result.stdout)


def run_commands(text):
    for line in re.findall("^nnbench (.*)", text.replace("\\\n", " "), re.MULTILINE):
        words = shlex.split(line, comments=True)
        if words[0] in SUBCOMMANDS:
            command = command_named(words[0])
            if not command.context_settings.get("ignore_unknown_options"):
                assert {word.partition("=")[0] for word in words if word.startswith("--")} <= set(flags_of(command))
        elif not any(word.startswith(COSTLY) for word in words):
            nnbench.check(words, "numba")
        elif not any(word.startswith("--load") for word in words):
            assert nnbench.run([*(w for w in words if not w.startswith(("--impl", "--report", "--mode"))), "--mode=L"])


def apply_diff(text):
    old, new = ("".join(line[1:] for line in text.splitlines(True) if line[0] != gone) for gone in "+-")
    source = Path("mine.py").read_text()
    assert old in source
    Path("mine.py").write_text(source.replace(old, new))


def run_python(text):
    exec(text, {"__name__": "__main__"})


RUNNERS = {"console": run_session, "": run_commands, "diff": apply_diff, "python": run_python}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    for language, text in BLOCK.findall(page.read_text()):
        if " " in language:  # a file's name follows the language
            Path(language.split()[1]).write_text(text)
        elif language in RUNNERS:
            RUNNERS[language](text)
    for link in re.findall(r"\]\(([^)#:]+)[^)]*\)", BLOCK.sub("", page.read_text())):
        assert (page.parent / link).exists(), link


def test_every_run_option_is_in_the_manual():
    text = (ROOT / "docs/cli.md").read_text()
    assert [flag for flag in flags_of(command_named("run")) if flag not in text] == ["--version"]
