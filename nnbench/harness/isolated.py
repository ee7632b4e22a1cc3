"""An implementation in a process of its own, as the checker sees it. `plugins.server` is the other end.

Its floating-point modes, modules, threads, runtimes and crashes stay there. Every request has a deadline.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnbench.child import Child, describe_exit, was_killed
from nnbench.digests import files_digest
from nnbench.drivers.base import Problem
from nnbench.errors import UsageError
from nnbench.limits import Limits
from nnbench.outcome import Kind, Stage, Stop, deadline_seconds
from nnbench.plugin import Device, Engine
from nnbench.plugins.companions import with_companions
from nnbench.plugins.interface import Samples, SingleTime, Turn
from nnbench.plugins.server import HEARTBEAT, HEARTBEAT_SECONDS, NO_ROOM, NewFiles
from nnbench.result import Identity
from nnbench.settings import Impl

if TYPE_CHECKING:
    from nnbench.tensors.tensor import Tensors

LONGEST_WAIT = 1e8  # seconds; a socket takes no infinite timeout


class IsolatedImplementation:
    isolated = True

    def __init__(self, impl: Impl, timeout: float) -> None:
        self.impl = impl
        self.timeout = timeout
        self.built_in = impl.role != "plug-in"
        self.child = Child("nnbench.plugins.server")
        self.channel = self.child.channel
        self.alive = True
        self.holds_calls = False
        self.known_identity: Identity | None = None

    def start_opening(self, engine: Engine) -> None:
        self.channel.send(("open", (self.impl, engine)))

    def finish_opening(self) -> None:
        if self.known_identity is None:
            try:
                self.known_identity = self.exchange(Stage.LOAD, None)
            except (Stop, UsageError):
                self.close()
                raise

    def device_at(self, engine: Engine) -> Device | str:
        """For a list of devices: the one that an engine names, or why there is none."""
        try:
            identity: Identity = self.ask(Stage.LOAD, "open", self.impl, engine)
        except Stop as stop:
            return stop.outcome.explanation
        except UsageError as error:
            return str(error)
        return identity.device

    @property
    def identity(self) -> Identity:
        assert self.known_identity
        return self.known_identity

    @property
    def is_current(self) -> bool:
        """Whether its process lives, and its files are still those that it loaded."""
        if not self.alive or self.known_identity is None or self.child.process.poll() is not None:
            return False
        if self.impl.path:  # a module that it looked for in vain may be there now
            known = {self.impl.folder / name for name in self.identity.files}
            if not known.issuperset(with_companions(Path(self.impl.path))):
                return False
        return not self.identity.files or files_digest(self.impl.folder, self.identity.files) == self.identity.digest

    def close(self) -> int:
        """Returns the exit code of its process."""
        self.alive = False
        code = self.child.kill()
        self.channel.socket.close()
        return code

    def ask(self, stage: Stage, method: str, *arguments: object, send: Any = (), receive: Any = ()) -> Any:
        """Calls a method of the server. `send` and `receive` are the byte arrays that follow request and answer."""
        return self.exchange(stage, (method, arguments), send, receive)

    def exchange(self, stage: Stage, request: object, send: Any = (), receive: Any = ()) -> Any:
        limit = deadline_seconds(stage, self.timeout)
        slack = HEARTBEAT_SECONDS if stage == Stage.TIMING else 0
        self.channel.socket.settimeout(min(limit + slack, LONGEST_WAIT))
        try:
            if request:
                self.channel.send(request, send)
            answer = self.channel.receive_promptly()
            while answer == HEARTBEAT or isinstance(answer, NewFiles):
                if isinstance(answer, NewFiles) and self.known_identity:
                    self.known_identity = self.known_identity._replace(**answer._asdict())
                answer = self.channel.receive_promptly()
            if isinstance(answer, Exception):
                raise answer
            self.channel.receive_into(receive)
        except TimeoutError:
            if self.child.process.poll() is None:
                self.close()
                raise Stop(Kind.TIMEOUT, stage, f"no answer within {limit:g} s") from None
            raise self.crash(stage) from None  # a process that it started has kept the socket open
        except EOFError:
            raise self.crash(stage) from None
        except ConnectionError:
            raise self.death_while_idle() from None
        return answer

    def crash(self, stage: Stage) -> Stop:
        code = self.close()
        if was_killed(code) and stage == Stage.IDLE:
            return self.death_while_idle()
        return Stop(Kind.CRASH, stage, f"its process ended with {describe_exit(code)}")

    def death_while_idle(self) -> Stop:
        """The process ended before it had read the request."""
        code = self.close()
        if code == NO_ROOM:
            return Stop(Kind.MEMORY, Stage.IDLE, "not enough memory: the tensors could not be allocated")
        message = f"its process ended with {describe_exit(code)} between two calls"
        if was_killed(code):
            return Stop(Kind.INTERRUPTED, Stage.IDLE, message)
        return Stop(
            Kind.CRASH, Stage.IDLE, message, "A thread that it left running, perhaps in an earlier test, crashed."
        )

    def prepare(self, problem: Problem, tensors: "Tensors") -> "IsolatedCall":
        self.holds_calls = True
        skews = {name: tensor.skew for name, tensor in tensors.items()}
        inputs = [tensors[name].raw for name in problem.input_tensors.values()]
        kernel, seconds = self.ask(Stage.PREPARE, "prepare", id(tensors), problem, skews, send=inputs)
        return IsolatedCall(self, tensors, kernel, seconds)

    def take_turn(self, calls: Sequence["IsolatedCall"], turn: Turn, heartbeat: Callable[[], None]) -> Samples:
        samples: Samples = self.ask(Stage.TIMING, "take_turn", [call.number for call in calls], turn)
        return samples

    def wait_for_idle_threads(self) -> None:
        self.ask(Stage.IDLE, "wait_for_idle_threads")

    def release(self) -> None:
        if self.alive and self.holds_calls:
            self.holds_calls = False
            self.known_identity = self.ask(Stage.RELEASE, "release")

    def measure_limits(self) -> Limits:
        limits: Limits = self.ask(Stage.LIMITS, "measure_limits")
        return limits


def ask_unopened(impl: Impl, timeout: float, method: str) -> Any:
    """Loads an implementation in a process of its own, for one request that needs no device. None if that fails."""
    with closing(IsolatedImplementation(impl, timeout)) as process, suppress(Stop, UsageError):
        return process.ask(Stage.LOAD, method, impl)
    return None


def repair_caches(impl: Impl, timeout: float) -> bool:
    """Has an implementation delete its damaged cache files. Tells whether there were any."""
    return bool(ask_unopened(impl, timeout, "repair_caches"))


def files_at_load(impl: Impl, timeout: float) -> list[Path]:
    return [impl.folder / name for name in ask_unopened(impl, timeout, "files_at_load") or ()]


class IsolatedCall:
    def __init__(self, owner: IsolatedImplementation, tensors: "Tensors", kernel: str, prepare_seconds: float) -> None:
        self.owner = owner
        self.tensors = tensors
        self.number = id(tensors)
        self.kernel = kernel
        self.warnings: tuple[str, ...] = ()
        self.prepare_seconds = prepare_seconds

    def bytes_of(self, names: Collection[str]) -> list[Any]:
        return [self.tensors[name].raw for name in names]

    def run(self, stage: Stage, changed: Collection[str], upload: bool, wanted: Collection[str]) -> None:
        arguments = (self.number, stage, list(changed), upload, list(wanted))
        self.kernel, self.warnings = self.owner.ask(
            stage, "run", *arguments, send=self.bytes_of(changed), receive=self.bytes_of(wanted)
        )

    def time_one(self) -> SingleTime:
        everything = self.bytes_of(self.tensors)
        single: SingleTime = self.owner.ask(Stage.TIMING, "time_one", self.number, send=everything, receive=everything)
        return single

    def download(self, stage: Stage) -> None:
        self.owner.ask(stage, "download", self.number, stage, receive=self.bytes_of(self.tensors))

    def fetch(self, names: Collection[str]) -> None:
        self.owner.ask(Stage.IDLE, "fetch", self.number, list(names), receive=self.bytes_of(names))
