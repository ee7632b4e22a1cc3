"""nnbench devices"""

import click

from nnbench.cli import SUBCOMMANDS
from nnbench.cli.options import built_in_names
from nnbench.plugin import Engine
from nnbench.runner.run import find_device
from nnbench.runner.worker import Worker
from nnbench.settings import Impl, Settings

MOST_DEVICES = 64  # of one kind


@click.command(help=SUBCOMMANDS["devices"])
def command() -> None:
    worker = Worker()
    try:
        for name in built_in_names():
            remedies, rows = [], []
            for kind in "cpu", "gpu":
                for index in range(MOST_DEVICES):
                    engine = Engine(kind, index)
                    found = find_device(worker, Settings(impls=(Impl(name, name),), engine=engine), 0)
                    if isinstance(found, str):
                        remedies.append(found)
                        break
                    versions = ", ".join(f"{library} {version}" for library, version in found.versions.items())
                    rows.append(f"--engine={engine!s:6} {found.name} ({versions})")
            for row in rows or [f"unavailable: {remedy}" for remedy in dict.fromkeys(remedies)]:
                click.echo(f"{name:12}{row}")
    finally:
        worker.stop()
