"""The nnbench command: wiring and exit codes. Each subcommand is the module of its name, with a `command`."""

import importlib
import os
import sys
from typing import NoReturn

import click

from nnbench.errors import UsageError
from nnbench.script.tokens import plain_dashes

SUBCOMMANDS = {
    "compare": "Tell what got faster, slower or broken between two .jsonl reports.",
    "devices": "List the implementations and their devices.",
    "fuzz": "Check random problems that favour edges, shrink those that fail, and save them as a batch.",
    "report": "Merge .jsonl reports, print their table, and convert them.",
}


def main() -> NoReturn:
    arguments = [plain_dashes(argument) for argument in sys.argv[1:]]
    name = arguments.pop(0) if arguments and arguments[0] in SUBCOMMANDS else ""
    command = importlib.import_module(f"nnbench.cli.{name or 'run'}").command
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
