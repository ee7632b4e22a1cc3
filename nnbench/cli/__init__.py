"""The nnbench command: wiring and exit codes. Each subcommand is the module of its name, with a `command`."""

import gc
import importlib
import os
import re
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import click

from nnbench import YOUNG_OBJECTS
from nnbench.errors import UsageError, suggestion
from nnbench.script.tokens import plain_dashes

SUBCOMMANDS = {
    "audit": "Plant faults, and tell which of them these problems would catch.",
    "compare": "Tell what got faster, slower or broken between two .jsonl reports.",
    "devices": "List the implementations and their devices.",
    "export": "Write the inputs of every run of a check to DIR, for hardware that nnbench cannot drive.",
    "fuzz": "Check random problems that favour edges, shrink those that fail, and save them as a batch.",
    "import": "Print a batch file with the layers of an ONNX model, or of a oneDNN log.",
    "report": "Merge .jsonl reports, print their table, and convert them.",
    "tune": "Search the OpenCL kernels' knobs on this device, and save the winners for later runs.",
    "completion": "Print the script with which a shell completes drivers, options and batches.",
}


def warn(message: str) -> None:
    click.echo(f"nnbench: {message}", err=True)


def command_named(name: str) -> click.Command:
    return importlib.import_module(f"nnbench.cli.{name}").command  # type: ignore[no-any-return]


def long_forms(arguments: Iterable[str]) -> Iterator[str]:
    """click is told of no short option, since it would take that letter out of a token such as -ic3."""
    for argument in map(plain_dashes, arguments):
        if level := re.fullmatch("(?:-v|--verbose=)([0-9]{0,3})", argument):
            yield from ["--verbose"] if int(level[1] or 1) else []
        else:
            yield "--help" if argument == "-h" else argument


def invoke(arguments: list[str]) -> int:
    name = arguments.pop(0) if arguments and not arguments[0].startswith("-") else ""
    if name and name not in SUBCOMMANDS:
        from nnbench.drivers import driver_names
        from nnbench.drivers.options import flag_of

        hint = suggestion(name, [*SUBCOMMANDS, "--help", *map(flag_of, driver_names())])
        raise UsageError(f"{name}: expected a command, or name a driver first{hint}; see --help")
    command = command_named(name or "run")
    try:
        with command.make_context(f"nnbench {name}".strip(), arguments) as context:
            return command.invoke(context) or 0
    except click.exceptions.Exit as ending:
        return ending.exit_code
    except click.ClickException as error:
        raise UsageError(error.format_message()) from None
    finally:
        sys.stdout.flush()


def stop_on_signals() -> None:
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    numbers = [signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])]

    def interrupt(*_: object) -> NoReturn:
        for number in numbers:  # a second signal would cut short the closing of the reports
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in numbers:
        signal.signal(number, interrupt)


def main() -> NoReturn:
    stop_on_signals()
    gc.set_threshold(YOUNG_OBJECTS)
    sys.stdout = sys.stdout or Path(os.devnull).open("w")  # noqa: SIM115 (it was closed, as by >&-)
    try:
        sys.exit(invoke(list(long_forms(sys.argv[1:]))))
    except KeyboardInterrupt:
        sys.exit(130)
    except UsageError as error:
        complaint = str(error)
    except OSError as error:  # such as a full disk under the standard output
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python tries once more as it exits
        if isinstance(error, BrokenPipeError):  # the reader has seen enough, as head does
            sys.exit(141)
        complaint = f"{error.filename or 'cannot go on'}: {error.strerror or error}"
    with suppress(OSError):
        warn(complaint)
    sys.exit(2)
