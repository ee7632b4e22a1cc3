"""--impl=file: outputs that were computed elsewhere, and stored in the loaded file or in those of an export."""

from collections.abc import Callable
from pathlib import Path

from nnbench.allowances import Allowances
from nnbench.drivers.base import Problem
from nnbench.harness.check import Check
from nnbench.harness.rounds import Round
from nnbench.outcome import Kind, Stage, Stop
from nnbench.plugins.local import LocalImplementation
from nnbench.result import STORED
from nnbench.tensors.arrays import Array, Arrays, convert
from nnbench.tensors.files import is_untouched_dump, read_array, read_headers
from nnbench.tensors.tensor import ALIGNMENT
from nnbench.tensors.types import FLOATS


class StoredCheck(Check):
    def __init__(
        self, problem: Problem, load: str | None, on_failure: Callable[[Check], None], allow: Allowances
    ) -> None:
        super().__init__(
            problem, LocalImplementation(None, STORED.device, built_in=True), on_failure=on_failure, allow=allow
        )
        self.file = load  # of the current run

    def run(self, round: Round, stage: Stage = Stage.RUN) -> bool:
        self.file = round.file or self.file
        earlier_kind = self.outcome.kind
        is_right = super().run(round, stage)
        if round.file and self.stopped and self.outcome.kind != earlier_kind:
            self.outcome = self.outcome._replace(message=f"{self.outcome.message} (in {Path(round.file).name})")
        return is_right

    def produce(self, inputs: Arrays, stage: Stage, alignment: int = ALIGNMENT) -> Arrays:
        return stored_outputs(self.problem, self.file)


def stored_outputs(problem: Problem, load: str | None) -> Arrays:
    """Every output of the problem. Raises Stop."""
    if not load:
        raise Stop(Kind.UNSUPPORTED, Stage.PREPARE, "--impl=file needs --load")
    held = read_headers(load)
    absent = [name for name in problem.outputs if name not in held]
    if absent:
        raise Stop(
            Kind.NO_OUTPUT, Stage.CHECK, f"the file lacks {', '.join(absent)}, which the problem has among its outputs"
        )
    if is_untouched_dump(load):
        raise Stop(Kind.NO_OUTPUT, Stage.CHECK, "the file is as --dump wrote it; put your kernel's outputs into it")
    return {name: stored_output(load, name, spec.type) for name, spec in problem.outputs.items()}


def stored_output(path: str, name: str, type: str) -> Array:
    """Saturating or rounding an integer result is the kernel's job, so it is not done for it."""
    held = read_array(path, name)
    stored = convert(held, type).copy()
    if type not in FLOATS:
        strays = held[stored != held]
        if strays.size:
            cause = f"{strays.size} elements of {name}, such as {strays[0]}, are no values of {type}"
            raise Stop(Kind.MISMATCH, Stage.CHECK, cause)
    return stored
