"""An OpenVINO model whose inputs and outputs are bound to arrays, so that a run copies nothing."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import openvino
import openvino.opset13 as opset
from numpy.typing import ArrayLike

from nnbench.host import thread_count
from nnbench.tensors.arrays import DTYPES, Array
from nnbench.tensors.layout import Dims

FOREIGN_TYPES = {
    DTYPES["bf16"]: openvino.Type.bf16,
    DTYPES["f8_e4m3"]: openvino.Type.f8e4m3,
    DTYPES["f8_e5m2"]: openvino.Type.f8e5m2,
}


@cache
def core() -> Any:
    return openvino.Core()


def shared(array: Array) -> Any:
    """`array` is row-major, and is not empty."""
    if array.dtype in FOREIGN_TYPES:
        bits = array.view(f"u{array.itemsize}")
        return openvino.Tensor(bits, openvino.Shape(array.shape), FOREIGN_TYPES[array.dtype])
    return openvino.Tensor(array, shared_memory=True)


def element_type(array: Array) -> Any:
    return shared(array).element_type


def zeros(dims: Dims, like: Array) -> Any:
    return openvino.op.Constant(element_type(like), openvino.Shape(dims), [0])


def indices(values: ArrayLike) -> Any:
    return opset.constant(np.array(values, np.int64))


class Model:
    def __init__(self) -> None:
        self.inputs: list[tuple[Any, Any]] = []  # each node, with its memory
        self.outputs: list[tuple[Any, Any]] = []

    def input(self, array: Array) -> Any:
        memory = shared(array)
        node = opset.parameter(array.shape, memory.element_type)
        self.inputs.append((node, memory))
        return node

    def output(self, node: Any, array: Array) -> None:
        self.outputs.append((opset.result(node), shared(array)))

    def runner(self) -> Callable[[], object]:
        settings = {
            "INFERENCE_PRECISION_HINT": "f32",  # on some processors it would compute an f32 model in 16 bits
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": thread_count(),
            "ENABLE_HYPER_THREADING": True,  # or it would take fewer threads than that
            "ENABLE_CPU_PINNING": False,
        }
        model = openvino.Model([node for node, _ in self.outputs], [node for node, _ in self.inputs])
        request = core().compile_model(model, "CPU", settings).create_infer_request()
        for number, (_, memory) in enumerate(self.inputs):
            request.set_input_tensor(number, memory)
        for number, (_, memory) in enumerate(self.outputs):
            request.set_output_tensor(number, memory)
        run = partial(request.infer, share_outputs=True)
        vars(run)["model"] = self  # the request does not keep the arrays alive
        return run
