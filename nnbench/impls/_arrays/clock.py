"""Times a call on a GPU, with the host's cost left out and with none of the GPU's work left out.

A call whose CUDA graph writes all its outputs is timed on its own stream, eagerly or by replay, whichever is faster.
Any other may use other streams, so all of them are held at the start and awaited at the end, unless its device knows
better.
"""

from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any

from nnbench.impls._arrays.cuda import Gpu
from nnbench.impls._arrays.device import Launch

if TYPE_CHECKING:
    from nnbench.impls._arrays.call import ArrayCall

LEAST_HOLD = 100e-6  # seconds
LONGEST_HOLD = 0.02  # the launch queue is finite, so a longer hold gains nothing
HOLD_MARGIN = 1.5  # over the time that the host took before
TRIALS = 3
NO_GRAPH = "a CUDA graph cannot hold it, as it waits or uses other streams, so its time includes their gaps"
OLD_DRIVER = "its time includes the host's cost, which only a driver for CUDA 12.5 or later can leave out"


class Batch:
    """Some calls in a row, launched in one way."""

    def __init__(self, gpu: Gpu, launch: Launch, every_stream: bool = False) -> None:
        self.gpu = gpu
        self.launch = launch
        self.every_stream = every_stream
        self.host_seconds = LONGEST_HOLD  # what queueing took last time

    def queue(self) -> None:
        start = perf_counter()
        self.launch()
        self.host_seconds = perf_counter() - start

    def seconds(self) -> float:
        hold = min(LONGEST_HOLD, LEAST_HOLD + HOLD_MARGIN * self.host_seconds)
        return self.gpu.seconds(self.queue, hold, self.every_stream)


class Clock:
    def __init__(self, call: "ArrayCall", gpu: Gpu) -> None:
        self.call = call
        self.device = call.device
        self.gpu = gpu
        self.batches: dict[int, Batch] = {}  # by the number of calls
        self.is_replayable = self.device.has_graphs and self.graph_writes_outputs()

    @property
    def warnings(self) -> list[str]:
        if self.is_replayable or self.device.keeps_to_stream:
            return []
        if not self.gpu.can_join_streams:
            return [OLD_DRIVER]
        return [NO_GRAPH] if self.device.has_graphs else []

    def seconds(self, calls: int) -> float:
        depth = self.device.queue_depth
        return sum(self.batch(min(depth, calls - done)).seconds() for done in range(0, calls, depth))

    def batch(self, calls: int) -> Batch:
        if calls not in self.batches:
            self.batches[calls] = self.fastest_batch(calls)
        return self.batches[calls]

    def fastest_batch(self, calls: int) -> Batch:
        every_stream = not (self.is_replayable or self.device.keeps_to_stream)
        eager = Batch(self.gpu, partial(self.call.launch, calls), every_stream)
        if not self.is_replayable:
            return eager
        replayed = Batch(self.gpu, self.graph(calls))
        eager.host_seconds = 0  # the first trial finds it out
        replayed.host_seconds = 0
        return min(eager, replayed, key=lambda batch: min(batch.seconds() for _ in range(TRIALS)))

    def graph(self, calls: int) -> Launch:
        """Return the replay of that many calls. It leaves the results where the call would."""
        replay_graph = self.device.capture(partial(self.call.launch, calls))
        result = self.call.result

        def replay() -> None:
            replay_graph()
            self.call.result = result

        return replay

    def graph_writes_outputs(self) -> bool:
        """Work on another stream is not captured and raises no error, so a replay has to prove that it is whole."""
        try:
            replay = self.graph(1)
        except Exception:  # the same call has just run without a capture, so it is the capture that failed
            return False
        # An element that keeps both marks is never written.
        kept_marks = zip(self.replay_on_mark(replay, 0), self.replay_on_mark(replay, 1), strict=True)
        is_whole = not any((first & second).any() for first, second in kept_marks)
        self.call.upload()  # a result may be a view of an input
        return is_whole

    def replay_on_mark(self, replay: Launch, mark: int) -> list[Any]:
        """Fill the outputs with `mark` and replay. Return, for each output, where the mark still is."""
        outputs = self.call.output_arrays()
        self.gpu.synchronize()
        with self.call.mode():
            for output in outputs:
                output[...] = mark
        replay()
        return [output == mark for output in outputs]
