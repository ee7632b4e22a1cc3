"""A call whose groups may wait for each other, and which stops relying on that where they do not run together."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import pyopencl as cl

from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.device import ClDevice
from nnbench.tensors.tensor import Tensors

# The devices on which a wait has run out. Finding that out takes a few tenths of a second, so it is done only once.
_cannot_wait: set[cl.Context] = set()


class RecurrentCall(ClCall):
    """`plan` adds the launches. It runs again, with `may_wait` false, if a kernel gives up waiting."""

    def __init__(
        self, device: ClDevice, tensors: Tensors, plan: Callable[["RecurrentCall"], None], pooled: Sequence[str] = ()
    ) -> None:
        super().__init__(device, tensors, pooled)
        self.plan = plan
        self.may_wait = device.context not in _cannot_wait
        self.tensor_bytes = self.held
        plan(self)

    @cached_property
    def gave_up(self) -> cl.Buffer:
        """The flag that a kernel sets when a wait runs out. Its results are then wrong."""
        return self.constant(np.zeros(1, np.int32))

    @property
    def may_give_up(self) -> bool:
        return self.may_wait and "gave_up" in vars(self)

    def has_given_up(self) -> bool:
        if not self.may_give_up:
            return False
        flag = np.zeros(1, np.int32)
        self.start_reading(flag, self.gave_up)
        self.queue.finish()
        return bool(flag[0])

    def plan_without_waiting(self) -> None:
        _cannot_wait.add(self.device.context)
        self.may_wait = False
        self.take_launches()
        self.mirror.release()
        self.held = self.tensor_bytes
        self.plan(self)

    def download(self) -> None:
        """No kernel writes to an input, so a call that gave up can simply be run again."""
        if self.has_given_up():
            self.plan_without_waiting()
            self.run()
        super().download()

    def seconds(self, calls: int) -> float:
        seconds = super().seconds(calls)
        if not self.has_given_up():
            return seconds
        self.plan_without_waiting()
        return super().seconds(calls)
