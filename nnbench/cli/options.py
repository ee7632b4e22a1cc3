"""The run options that several commands share, and the settings that they make."""

import os
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from nnbench.errors import UsageError, complaining, suggestion
from nnbench.plugin import Engine
from nnbench.settings import FILLS, Impl, Settings, built_in_names, installed_plug_ins

# Tokens that click does not know go to the grammar, in order. A short option would take letters out of them.
GRAMMAR_CONTEXT = {"ignore_unknown_options": True, "token_normalize_func": str.lower}


jobs_option = click.option(
    "--jobs",
    default=1,
    type=click.IntRange(1, 1024),
    metavar="N",
    help="Checks in N processes. Timing on a CPU uses one.",
)


def parse_impl(text: str) -> Impl:
    name, _, source = text.partition("=") if "=" in text and not os.path.isfile(text) else (text, "", text)  # noqa: PTH113
    if source.lower() in (*built_in_names(), "file"):
        return Impl(source.lower() if name == source else name, source.lower())
    if source.lower().endswith((".py", ".cl")):
        with complaining("read", source), (path := Path(source).expanduser().absolute()).open("rb") as file:
            return Impl(name, source, path=str(path), version=zlib.crc32(file.read()))
    if source not in installed_plug_ins():
        known = [*built_in_names(), *installed_plug_ins(), "file"]
        raise UsageError(f"--impl={text}: expected {', '.join(known)}, or a .py or .cl file{suggestion(source, known)}")
    return Impl(name, source)


def parse_impls(text: str, engine: Engine) -> tuple[Impl, ...]:
    if not text:
        opencl = Impl("opencl", "opencl", asked_for=engine.kind == "gpu")
        return (opencl,) if engine.kind == "gpu" else (opencl, Impl("numba", "numba", asked_for=False))
    impls = tuple(map(parse_impl, text.split(",")))
    if len({impl.name for impl in impls}) < len(impls):
        raise UsageError(f"--impl={text}: a name stands twice; NAME=PATH gives an implementation another")
    return impls


def parse_engine(text: str) -> Engine:
    found = re.fullmatch("(?:(cpu|gpu)(?::([0-9]{1,6}))?)?", text.lower())
    if not found:
        raise UsageError(f"--engine={text}: expected cpu or gpu, with an index if wanted, as in gpu:1")
    return Engine(found[1], int(found[2] or 0))


def parse_names(flag: str, text: str, known: tuple[str, ...]) -> tuple[str, ...]:
    names = tuple(text.lower().split(",")) if text else ()
    for name in names:
        if name not in known:
            raise UsageError(f"{flag}={text}: expected any of {', '.join(known)}{suggestion(name, known)}")
    return names


def check_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """The options of every command that checks implementations, and its tokens."""
    decorators = [
        click.option(
            "--impl",
            default="",
            metavar="A,B",
            help=f"{', '.join(built_in_names())}, file, PATH or NAME=PATH. Default: opencl,numba.",
        ),
        click.option(
            "--engine", default="", metavar="cpu|gpu[:N]", help="Default: OpenCL takes the best GPU, else the CPU."
        ),
        click.option(
            "--seed", default=Settings.seed, metavar="N", help="The data depends on this and the problem alone."
        ),
        click.option("--fill", default="", metavar="A,B", help=f"The data; by default all of {', '.join(FILLS)}."),
        click.option(
            "--timeout",
            default=Settings.timeout,
            type=click.FloatRange(0, min_open=True),
            metavar="SECONDS",
            help="For one call of a kernel.",
            show_default=True,
        ),
        click.argument("tokens", nargs=-1, type=click.UNPROCESSED),
    ]
    for decorator in reversed(decorators):
        command = decorator(command)
    return command


def make_settings(impl: str, engine: str, seed: int, fill: str, timeout: float, **more: Any) -> Settings:
    device = parse_engine(engine)
    fills = parse_names("--fill", fill, tuple(FILLS)) or Settings.fills
    return Settings(impls=parse_impls(impl, device), engine=device, seed=seed, fills=fills, timeout=timeout, **more)


def flags_of(command: click.Command) -> list[str]:
    return [flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")]


def warn(message: str) -> None:
    click.echo(f"nnbench: {message}", err=True)
