"""The nnbench command: wiring and exit codes. Each subcommand is the module of its name, with a `command`."""

import importlib
import os
import signal
import sys
from typing import NoReturn

import click

from nnbench.errors import UsageError
from nnbench.script.tokens import plain_dashes

STOP_SIGNALS = signal.SIGINT, signal.SIGTERM
SUBCOMMANDS = {
    "audit": "Plant faults, and tell which of them these problems would catch.",
    "compare": "Tell what got faster, slower or broken between two .jsonl reports.",
    "devices": "List the implementations and their devices.",
    "fuzz": "Check random problems that favour edges, shrink those that fail, and save them as a batch.",
    "import": "Print a batch file with the layers of an ONNX model, or of a oneDNN log.",
    "report": "Merge .jsonl reports, print their table, and convert them.",
    "tune": "Search the OpenCL kernels' knobs on this device, and save the winners for later runs.",
    "completion": "Print the script with which a shell completes drivers, options and batches.",
}


def command_named(name: str) -> click.Command:
    return importlib.import_module(f"nnbench.cli.{name}").command  # type: ignore[no-any-return]


def interrupt(*_: object) -> NoReturn:
    """Once only, since a second signal would cut short the closing of the reports."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def main() -> NoReturn:
    arguments = [plain_dashes(argument) for argument in sys.argv[1:]]
    name = arguments.pop(0) if arguments and arguments[0] in SUBCOMMANDS else ""
    command = command_named(name or "run")
    for number in STOP_SIGNALS:
        signal.signal(number, interrupt)
    try:
        sys.exit(command.main(arguments, f"nnbench {name}".strip(), standalone_mode=False))
    except (UsageError, click.ClickException) as error:
        message = error.format_message() if isinstance(error, click.ClickException) else error
        click.echo(f"nnbench: {message}", err=True)
        sys.exit(2)
    except (KeyboardInterrupt, click.Abort):
        sys.exit(130)
    except BrokenPipeError:  # the reader has seen enough, as head does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
