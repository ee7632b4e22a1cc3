"""PyTorch's dynamically quantised LSTM and GRU: the calls that torch.ao.nn.quantized.dynamic makes."""

import warnings
from functools import partial

import torch

from nnbench.drivers.recurrent.int8_problem import Quantisable
from nnbench.impls._arrays.call import ArrayCall
from nnbench.impls._arrays.torch import TorchDevice
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.recurrent import gate_scales
from nnbench.impls.torch.networks import (
    GATE_ORDERS,
    Network,
    of_each_cell,
    put_parameters,
    require_offered,
    whole_network,
)
from nnbench.impls.torch.sequences import Sequences, inference_call
from nnbench.tensors.tensor import Tensors

OPERATORS: dict[str, Network] = {
    "lstm": partial(torch.ops.aten.quantized_lstm, dtype=torch.qint8, use_dynamic=True),
    "gru": torch.ops.aten.quantized_gru,
}

warnings.filterwarnings("ignore", ".*quantized tensor creation functions")  # they are deprecated, but have no successor


def packed_matrix(codes: torch.Tensor, steps: torch.Tensor, bias: torch.Tensor) -> object:
    zero_point = 0
    if steps.numel() == 1:
        matrix = torch._make_per_tensor_quantized_tensor(codes, steps.item(), zero_point)
    else:
        zero_points = torch.full(steps.shape, zero_point)
        matrix = torch._make_per_channel_quantized_tensor(codes, steps.double(), zero_points, axis=0)
    return torch.ops.quantized.linear_prepack(matrix, bias)


def packed_cells(problem: Quantisable, tensors: Tensors, device: TorchDevice) -> list[object]:
    """Return the packed weights of each direction of each layer."""
    order = GATE_ORDERS[problem.driver]
    reduce_range = problem.levels == "128"
    cells = []
    for (layer, direction), (w, r, *biases) in of_each_cell(problem, put_parameters(problem, tensors, device)).items():
        biases = biases or [torch.zeros(len(w))] * 2
        steps = [gate_scales(problem, tensors[f"{kind}_step{layer}"].read(), order)[direction] for kind in "wr"]
        matrices = map(packed_matrix, (w, r), map(torch.from_numpy, steps), biases)
        cells.append(torch.ops.quantized.make_quantized_cell_params_dynamic(*matrices, *biases, reduce_range))
    return cells


def quantised(problem: Quantisable, tensors: Tensors, device: TorchDevice) -> ArrayCall:
    decline_if(problem.quant != "dynamic", f"PyTorch's int8 {problem.cell_name} is that of --quant=dynamic")
    decline_if(device.kind != "cpu", "PyTorch's quantised layers run only on the CPU")
    require_offered(problem)
    ignores_reduce_range = torch.backends.quantized.engine == "qnnpack"
    decline_if(ignores_reduce_range and problem.levels != "256", "PyTorch's QNNPACK engine has only --levels=256")
    operator = OPERATORS[problem.driver]
    packed = "lens" in problem.with_
    with_bias = problem.replace(with_=(*problem.with_, "bias"))  # it insists on one, so it gets zeros
    network = partial(whole_network(with_bias, operator, packed), params=packed_cells(problem, tensors, device))
    return inference_call(network, Sequences(problem, tensors, device, packed))


lstm = gru = quantised
