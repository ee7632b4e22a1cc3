"""nnbench devices"""

from collections.abc import Iterator
from itertools import count

import click

from nnbench.cli import SUBCOMMANDS
from nnbench.limits import Limits
from nnbench.plugin import Device, Engine
from nnbench.runner import tasks
from nnbench.runner.lanes import LocalLane
from nnbench.runner.worker import Worker
from nnbench.settings import OWN_KERNELS, Impl, Settings, built_in_names, installed_plug_ins


def devices_of(name: str, lane: LocalLane) -> Iterator[tuple[Engine, Device | str]]:
    """Each kind of engine ends with the reason why there is no more of it."""
    for kind in "cpu", "gpu":
        for index in count():
            found = lane.find_device(Settings(impls=(Impl(name, name),), engine=Engine(kind, index)), 0)
            if isinstance(found, str) or found.kind == kind:
                yield Engine(kind, index), found
            if isinstance(found, str) or name not in built_in_names():  # a plug-in may ignore the index
                break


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
            found = dict(devices_of(name, LocalLane(worker)))
            usable = {engine: device for engine, device in found.items() if isinstance(device, Device)}
            for engine, device in usable.items():
                versions = ", ".join(f"{library} {version}" for library, version in device.versions.items())
                click.echo(f"{name:12}--engine={engine!s:6} {device.name} ({versions})")
            if not usable:
                click.echo(f"{name:12}unavailable: {'; '.join(dict.fromkeys(map(str, found.values())))}")
            if name in OWN_KERNELS:
                hardware = usable | hardware
        for engine, device in hardware.items() if measure else ():
            if limits := worker.result(worker.submit(tasks.limits, device, engine.index, True), Settings.timeout):
                click.echo("\n".join([f"\nLimits of {device.name}", *limit_lines(limits)]))
