"""The run options that several commands share, and the settings that they make."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import click

from nnbench.allowances import EXAMPLE, Allowances, parse_allowances
from nnbench.errors import UsageError, refusing_os_errors, suggestion
from nnbench.paths import user_path
from nnbench.plugin import Engine
from nnbench.settings import (
    BUILD_VARIABLES,
    FILLS,
    OWN_KERNELS,
    PROGRAM_SUFFIXES,
    Impl,
    PrimitiveFile,
    Settings,
    built_in_names,
    installed_plug_ins,
)

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
# Tokens that click does not know go to the grammar, in order.
GRAMMAR_CONTEXT = {"ignore_unknown_options": True, "token_normalize_func": str.lower}


def single_option(*names: str, default: Any = None, **attributes: Any) -> Decorator:
    """An option with one value. click would keep the last of several, and drop the others without a word."""

    def only_value(_: click.Context, option: click.Parameter, values: tuple[Any, ...]) -> Any:
        if len(set(values)) > 1:
            given = " and ".join(f"{option.opts[0]}={value}" for value in dict.fromkeys(values))
            raise UsageError(f"{given}: this option holds for the whole command, so it takes one value")
        return values[0] if values else default

    return click.option(*names, multiple=True, callback=only_value, **attributes)


def list_option(*names: str, **attributes: Any) -> Decorator:
    """An option with a comma list. Several add up. An empty one, most often an unset variable, is refused."""

    def joined(_: click.Context, option: click.Parameter, values: tuple[str, ...]) -> str:
        if "" in values:
            raise UsageError(f"{option.opts[0]}=: expected {option.metavar}; leave the option out for its default")
        return ",".join(dict.fromkeys(values))

    return click.option(*names, multiple=True, callback=joined, **attributes)


def parse_impl(text: str) -> Impl:
    name, _, source = text.partition("=") if "=" in text and not os.path.isfile(text) else (text, "", text)  # noqa: PTH113
    if not name:
        raise UsageError(f"--impl={text}: expected a name or a path, or NAME=PATH")
    if source.lower() in (*built_in_names(), "file"):
        return Impl(source.lower() if name == source else name, source.lower())
    if source.lower().endswith((".py", ".cl")):
        # Whether it can be read is seen later, once the reports of an earlier run are out of the way.
        return Impl(name, source, path=str(user_path(source).absolute()))
    if source.lower().endswith((*PROGRAM_SUFFIXES, ".cu")):
        variables = tuple((key, os.environ[key]) for key in BUILD_VARIABLES if key in os.environ)
        path = str(user_path(source).absolute())
        return Impl(name, source, path=path, build_variables=variables, working_folder=str(Path.cwd()))
    if source not in installed_plug_ins():
        known = [*built_in_names(), *installed_plug_ins(), "file"]
        files = "a .py, .cl, .c, .cpp or .cu file"
        raise UsageError(f"--impl={text}: expected {', '.join(known)}, or {files}{suggestion(source, known)}")
    return Impl(name, source)


def parse_impls(text: str, engine: Engine) -> tuple[Impl, ...]:
    if not text:
        defaults = tuple(Impl(name, name, asked_for=False) for name in OWN_KERNELS)
        return (Impl("opencl", "opencl"),) if engine.kind == "gpu" else defaults
    impls = tuple(map(parse_impl, text.split(",")))
    if len({impl.name for impl in impls}) < len(impls):
        raise UsageError(f"--impl={text}: a name stands twice; NAME=PATH gives an implementation another")
    return impls


def use_primitives(text: str) -> tuple[PrimitiveFile, ...]:
    """Reads the files of --primitive, and adds their drivers to the grammar."""
    from nnbench.drivers import use_primitive_files  # a run starts its worker before it loads the drivers

    files = []
    for source in dict.fromkeys(text.split(",")) if text else ():
        path = user_path(source).absolute()
        with refusing_os_errors("read", source):
            files.append(PrimitiveFile(source, str(path), path.read_bytes()))
    use_primitive_files(tuple(files))
    return tuple(files)


def knowing(primitives: tuple[PrimitiveFile, ...], allow: Allowances, impl: Impl) -> Impl:
    """Tell a plug-in what it needs to know of the run when it loads."""
    if impl.is_program:
        impl = impl._replace(allow=allow)
    return impl._replace(primitives=primitives) if impl.path else impl


def parse_engine(text: str) -> Engine:
    found = re.fullmatch("(?:(cpu|gpu)(?::([0-9]{1,6}))?)?", text.lower())
    if not found:
        raise UsageError(f"--engine={text}: expected cpu or gpu, with an index if wanted, as in gpu:1")
    return Engine(found[1], int(found[2] or 0))


def parse_names(flag: str, text: str, known: tuple[str, ...]) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(text.lower().split(","))) if text else ()
    for name in names:
        if name not in known:
            raise UsageError(f"{flag}={text}: expected any of {', '.join(known)}{suggestion(name, known)}")
    return names


def parse_allow(text: str) -> Allowances:
    try:
        return parse_allowances(text)
    except ValueError as error:
        raise UsageError(f"--allow={text}: {error}") from None


def parse_cold_cache(text: str) -> str:
    found = re.fullmatch(r"(none|wei|all)?(\+tlb(:[0-9.]+[mg])?)?", text.lower())
    if not found:
        raise UsageError(f"--cold-cache={text}: expected none, wei or all")
    return found[1] or "none"


def stacked(*decorators: Decorator) -> Decorator:
    return lambda command: reduce(lambda inner, decorate: decorate(inner), reversed(decorators), command)


data_options = stacked(
    list_option("--primitive", metavar="PATH.py", help="Adds the driver that this file defines."),
    single_option(
        "--seed", default=Settings.seed, type=int, metavar="N", help="The data depends on this and the problem alone."
    ),
    list_option("--fill", metavar="A,B", help=f"The data; by default all of {', '.join(FILLS)}."),
)
# Of every command that checks implementations.
check_options = stacked(
    list_option(
        "--impl",
        metavar="A,B",
        help=f"{', '.join(built_in_names())}, file, PATH or NAME=PATH. Default: {','.join(OWN_KERNELS)}.",
    ),
    single_option(
        "--engine", default="", metavar="cpu|gpu[:N]", help="Default: OpenCL takes the best GPU, else the CPU."
    ),
    list_option("--allow", metavar="A+B", help=f"What a plug-in or a peer may do, as in {EXAMPLE}."),
    data_options,
    single_option(
        "--timeout",
        default=Settings.timeout,
        type=click.FloatRange(0, min_open=True),
        metavar="SECONDS",
        help=f"For one call of a kernel ({Settings.timeout:g}).",
    ),
    click.argument("tokens", nargs=-1, type=click.UNPROCESSED),
)
launcher_option = single_option(
    "--launcher", metavar="'COMMAND {}'", help="Starts a C or C++ kernel's program: in an emulator, or on a board."
)
jobs_option = single_option(
    "--jobs",
    type=click.IntRange(1, 1024),
    metavar="N",
    help="Checks in N processes. Timing on a CPU uses one.",
)
FORMATS_HELP = "Repeatable. By suffix: .jsonl, .csv, .xml (JUnit), .md or .html."
KNOWN_HELP = "A test that fails just as it did in this report is KNOWN, and fails no run."
report_options = stacked(
    click.option("--report", "report_paths", multiple=True, type=user_path, metavar="FILE", help=FORMATS_HELP),
    click.option("--known", "known_paths", multiple=True, type=user_path, metavar="OLD.jsonl", help=KNOWN_HELP),
    single_option("--baseline", metavar="IMPL", help="Speed-ups are over this one. Default: the fastest peer."),
    single_option("--perf-template", "template", metavar="def|csv|TEXT", help="benchdnn's lines, for the table."),
    click.option("--verbose", is_flag=True, help="Also -v or -vN. Shows the share of its bound that each test used."),
)


def timing_options(budget_ms: float) -> Decorator:
    return stacked(
        single_option(
            "--max-ms-per-prb",
            default=budget_ms,
            type=click.FloatRange(1, 60000, clamp=True),
            metavar="MS",
            help=f"The most time spent on one timing ({budget_ms:g}).",
        ),
        single_option("--cold-cache", default="none", metavar="none|wei|all", help="What is uncached at a timed call."),
    )


def make_settings(
    impl: str,
    engine: str,
    fill: str,
    primitive: str = "",
    cold_cache: str = "none",
    launcher: str | None = None,
    allow: str = "",
    **fields: Any,
) -> Settings:
    """From the values of the options above."""
    device = parse_engine(engine)
    fills = parse_names("--fill", fill, tuple(FILLS)) or Settings.fills
    if launcher is not None:
        if "{}" not in launcher:
            raise UsageError(f"--launcher={launcher}: expected a command with {{}} for the program's path")
        device = replace(device, launcher=launcher)
    primitives = use_primitives(primitive)
    allowances = parse_allow(allow)
    impls = tuple(knowing(primitives, allowances, each) for each in parse_impls(impl, device))
    return Settings(
        impls,
        engine=device,
        fills=fills,
        cold_cache=parse_cold_cache(cold_cache),
        primitive_paths=tuple(file.path for file in primitives),
        allow=allowances,
        **fields,
    )


def flags_of(command: click.Command) -> list[str]:
    return [flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")]
