"""The GPU's transfers and the choices of its clock, on stand-ins that need no GPU."""

from dataclasses import dataclass, field

import numpy as np
import pytest

from nnbench.drivers.concat.problem import Concat
from nnbench.drivers.contract.problem import Contract
from nnbench.impls._arrays.clock import NO_GRAPH
from nnbench.impls._arrays.device import ArrayDevice
from nnbench.impls._arrays.function import FunctionCall
from nnbench.tensors.tensor import GUARD, Tensor


class RecordingGpu:
    can_join_streams = True

    def __init__(self):
        self.joined = set()

    def synchronize(self):
        pass

    def seconds(self, launch, hold_seconds, every_stream):
        launch()
        self.joined.add(every_stream)
        return 1.0


@dataclass(frozen=True)
class GraphDevice(ArrayDevice):
    """As in CUDA, work on its own stream is kept while it captures, and any other work just runs."""

    captures: list = field(default_factory=list)

    has_graphs = True

    def on_own_stream(self, work):
        if self.captures:
            self.captures[-1].append(work)
        else:
            work()

    def capture(self, launch):
        self.captures.append([])
        try:
            launch()
        finally:
            graph = self.captures.pop()
        return lambda: [work() for work in graph]


@pytest.mark.parametrize("way", ["own stream", "other stream", "waits"])
def test_a_graph_is_timed_only_if_it_holds_all_the_work(way):
    device = GraphDevice("stand-in", "gpu", gpu=RecordingGpu())

    def concat(problem, src0, src1, dst):
        device.on_own_stream(lambda: np.copyto(dst[:, :3], src0))
        if way == "waits" and device.captures:
            raise RuntimeError("operation not permitted when stream is capturing")
        if way == "other stream":
            dst[:, 3:] = src1
        else:
            device.on_own_stream(lambda: np.copyto(dst[:, 3:], src1))

    problem = Concat(shapes=((2, 3), (2, 4)))
    tensors = {name: Tensor(spec) for name, spec in problem.tensors.items()}
    values = np.arange(14).reshape(2, 7) % 2  # the clock's own marks
    tensors["src0"].write(values[:, :3])
    tensors["src1"].write(values[:, 3:])
    call = FunctionCall(concat, problem, tensors, device)
    call.seconds(4)
    call.download()
    np.testing.assert_array_equal(tensors["dst"].read(), values)
    assert device.gpu.joined == {way != "own stream"}
    assert call.warnings == ([] if way == "own stream" else [NO_GRAPH])


@pytest.mark.parametrize("type", ["f32", "bf16", "s8"])
def test_a_mirror_has_the_strides_and_the_guards_of_its_tensor(type):
    torch = pytest.importorskip("torch")
    from nnbench.impls._arrays.torch import Mirror, to_numpy

    tensor = Tensor(Contract(sdt=type, stag="ba", spad=(1, 2), dims=(3, 5)).tensors["src"])
    tensor.raw.fill(0)
    tensor.write(np.arange(15).reshape(3, 5))
    mirror = Mirror(tensor, torch.device("cpu"), skew=4)
    assert mirror.raw.data_ptr() % 16 == 4
    mirror.upload()
    np.testing.assert_array_equal(to_numpy(mirror.array), tensor.read())
    mirror.raw[-GUARD] = 1
    assert not tensor.raw[-GUARD]
    mirror.download()
    assert tensor.raw[-GUARD]
