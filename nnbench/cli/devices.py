"""nnbench devices"""

from collections.abc import Iterator

import click

from nnbench.cli import SUBCOMMANDS
from nnbench.harness import tasks
from nnbench.limits import Limits
from nnbench.plugin import Device, Engine
from nnbench.runner.worker import Worker
from nnbench.settings import Impl, Settings, built_in_names, installed_plug_ins


def limit_lines(limits: Limits) -> Iterator[str]:
    peaks = ", ".join(f"{type} {rate / 1e9:,.0f}" for type, rate in limits.peak.items())
    yield f"  GFLOP/s: {peaks}; an empty launch: {limits.launch * 1e6:.2g} us"
    yield f"  {'working set':>12} {'read GB/s':>10} {'copy GB/s':>10}"
    for size in (size for size in limits.read if size.bit_count() == 1 and size.bit_length() % 2):
        yield f"  {size >> 10:>8,} KiB {limits.read[size] / 1e9:>10,.0f} {limits.copy[size] / 1e9:>10,.0f}"


@click.command(help=SUBCOMMANDS["devices"])
@click.option("--measure", is_flag=True, help="Measures each device's limits anew, keeps them and prints them.")
def command(measure: bool) -> None:
    hardware: dict[Engine, Device] = {}
    with Worker() as worker:
        for name in (*built_in_names(), *installed_plug_ins()):
            impl = Impl(name, name)
            found = worker.result(worker.submit(tasks.list_devices, impl), Settings.timeout)
            usable = {engine: device for engine, device in found.items() if isinstance(device, Device)}
            for engine, device in usable.items():
                versions = ", ".join(f"{library} {version}" for library, version in device.versions.items())
                click.echo(f"{name:12}--engine={engine!s:6} {device.name} ({versions})")
            if not usable:
                click.echo(f"{name:12}unavailable: {'; '.join(dict.fromkeys(map(str, found.values())))}")
            if impl.role == "own":
                hardware = usable | hardware
        for engine, device in hardware.items() if measure else ():
            limits = worker.result(worker.submit(tasks.measure_limits, engine), Settings.timeout)
            if limits:
                click.echo("\n".join([f"\nLimits of {device.name}", *limit_lines(limits)]))
