"""A small ONNX model, run on the caller's memory."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import onnxruntime
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from nnbench.errors import Unsupported
from nnbench.host import thread_count
from nnbench.tensors.arrays import Array, Arrays

# The domains of operators, and the version of each.
STANDARD = ""
MICROSOFT = "com.microsoft"
OPSETS = {STANDARD: 20, MICROSOFT: 1}
IR_VERSION = 9
LOG_ONLY_FATAL = 4  # a refusal comes as an exception anyway


def element_type(array: Array) -> int:
    return helper.np_dtype_to_tensor_dtype(array.dtype)


def value_infos(arrays: Arrays) -> list[ValueInfoProto]:
    return [helper.make_tensor_value_info(name, element_type(array), array.shape) for name, array in arrays.items()]


class Graph:
    """Builds a model. `input`, `output`, `constant` and `node` each add a value, and return its name.

    Inputs and outputs must be row-major, and are bound without a copy.
    """

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.inputs: Arrays = {}
        self.outputs: Arrays = {}

    def input(self, array: Array) -> str:
        name = f"input{len(self.inputs)}"
        self.inputs[name] = array
        return name

    def output(self, array: Array) -> str:
        name = f"output{len(self.outputs)}"
        self.outputs[name] = array
        return name

    def constant(self, array: Array) -> str:
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, operator: str, inputs: Sequence[str], outputs: Sequence[str] = (), **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs, outputs or [self.new_name()], **attributes))
        return str(self.nodes[-1].output[0])

    def end_in(self, array: Array) -> None:
        """Make the last node's result an output."""
        self.nodes[-1].output[0] = self.output(array)

    def new_name(self) -> str:
        """Return a name for the result of the next node."""
        return f"value{len(self.nodes)}"

    def session(self) -> onnxruntime.InferenceSession:
        inputs = value_infos(self.inputs)
        outputs = value_infos(self.outputs)
        graph = helper.make_graph(self.nodes, "nnbench", inputs, outputs, self.constants)
        opsets = [helper.make_opsetid(domain, version) for domain, version in OPSETS.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count()  # given a number, it also leaves the threads' affinity alone
        options.log_severity_level = LOG_ONLY_FATAL
        try:
            return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        except errors.NotImplemented:
            operators = " or ".join(dict.fromkeys(node.op_type for node in self.nodes))
            raise Unsupported(f"ONNX Runtime has no {operators} of this type") from None

    def runner(self) -> Callable[[], object]:
        """Return a function that runs the model on its inputs and outputs."""
        session = self.session()
        binding = session.io_binding()
        for bind, arrays in ((binding.bind_input, self.inputs), (binding.bind_output, self.outputs)):
            for name, array in arrays.items():
                bind(name, "cpu", 0, element_type(array), array.shape, array.ctypes.data)
        binding.graph = self  # the arrays must live as long as their addresses are bound
        return partial(session.run_with_iobinding, binding)
