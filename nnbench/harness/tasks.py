"""What the runner asks of a worker. The runner imports this module too, so NumPy loads only inside the tasks."""

from contextlib import closing
from itertools import count

from nnbench.drivers.base import Problem
from nnbench.harness.isolated import IsolatedImplementation
from nnbench.harness.worker import Progress
from nnbench.limits import Limits
from nnbench.outcome import Outcome, Stage, Stop
from nnbench.plugin import Device, Engine
from nnbench.result import STORED, Identity, Result
from nnbench.settings import Impl, Settings


def warm_up(progress: Progress, settings: Settings) -> None:
    """The first task of a run. The other implementations load in their processes while the checker does here."""
    from nnbench.harness.implementations import drop_outdated, start_processes

    progress.begin(settings)
    drop_outdated()
    start_processes(settings.impls, settings)
    import nnbench.harness.job  # noqa: F401


def identify(progress: Progress, settings: Settings, number: int) -> Identity | Outcome:
    """Opens an implementation. An outcome tells why it cannot run."""
    from nnbench.harness.implementations import open_implementation

    progress.begin(settings)
    impl = settings.impls[number]
    if impl.is_stored:
        return STORED
    progress.enter(Stage.LOAD, number if impl.role == "own" else None)
    try:
        return open_implementation(impl, settings).identity
    except Stop as stop:
        return stop.outcome


def run(
    progress: Progress, index: int, problem: Problem, load: str | None, settings: Settings, chosen: list[int]
) -> list[Result]:
    """Tests the implementations whose numbers in `settings.impls` are `chosen`."""
    progress.begin(settings)
    from nnbench.harness.job import JobRun

    return JobRun(progress, index, problem, load, settings).results(chosen)


def list_devices(progress: Progress, impl: Impl) -> dict[Engine, Device | str]:
    """Each kind of engine ends with the reason why there is no more of it."""
    found: dict[Engine, Device | str] = {}
    with closing(IsolatedImplementation(impl, Settings.timeout)) as process:
        for kind in "cpu", "gpu":
            for index in count():
                device = process.device_at(Engine(kind, index))
                if isinstance(device, str) or device.kind == kind:
                    found[Engine(kind, index)] = device
                if not process.alive:
                    return found
                if isinstance(device, str) or impl.role == "plug-in":  # a plug-in may ignore the index
                    break
    return found


def measure_limits(progress: Progress, engine: Engine) -> Limits | None:
    from nnbench.harness.limits import device_limits

    return device_limits(engine.kind, engine.index, Settings.timeout, again=True).limits
