"""PyTorch's LSTM, GRU and RNN. A GPU runs cuDNN, and the CPU an LSTM by oneDNN, on weights packed beforehand."""

from functools import partial
from typing import Any

import torch

from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls._arrays.call import ArrayCall
from nnbench.impls._arrays.torch import TorchDevice
from nnbench.impls.torch.networks import (
    MODES,
    Network,
    float_network,
    needs_packed_sequence,
    of_each_cell,
    onednn_has,
    put_parameters,
    require_offered,
)
from nnbench.impls.torch.sequences import Sequences, inference_call
from nnbench.impls.torch.training import training
from nnbench.tensors.tensor import Tensors

LEAST_16_BIT_PRODUCT = 1 << 18  # multiplications for one gate; a smaller step is faster in f32


def layer_by_layer(problem: Recurrent, parameters: list[torch.Tensor]) -> Network:
    """Do what torch.compile makes of a frozen model. torch.lstm calls the same operator, but repacks at each call."""
    has_bias = "bias" in problem.with_
    reorder = torch.ops.mkldnn._reorder_mkldnn_rnn_layer_weight
    batch_first = False
    reordered = {}
    for (layer, direction), (w, r, *biases) in of_each_cell(problem, parameters).items():
        input_shape = (problem.t, problem.mb, problem.input_width(layer))
        matrices = reorder(w, r, problem.dhc, direction == 1, has_bias, batch_first, input_shape)
        reordered[layer, direction] = (*matrices, *(biases or (w, r)))  # without biases, any tensors fill their places
    run_direction: Network = partial(
        torch.mkldnn_rnn_layer,
        batch_sizes=(),
        mode=MODES["lstm"],
        hidden_size=problem.dhc,
        num_layers=1,
        has_biases=has_bias,
        bidirectional=False,
        batch_first=batch_first,
        train=False,
    )

    def network(sequence: torch.Tensor, initial_states: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        h0_and_c0 = zip(*initial_states, strict=True)
        hn = []
        cn = []
        for layer in range(problem.l):
            outputs = []
            for direction in range(problem.directions):
                output, h, c, _ = run_direction(
                    sequence, *reordered[layer, direction], *next(h0_and_c0), direction == 1
                )
                outputs.append(output)
                hn.append(h)
                cn.append(c)
            sequence = torch.cat(outputs, 2) if len(outputs) > 1 else outputs[0]
        return sequence, torch.stack(hn), torch.stack(cn)

    return network


def cpu_network(problem: Recurrent, parameters: list[torch.Tensor]) -> Network:
    """Without oneDNN, a 16-bit network is several times slower than one in f32 between two casts, which are timed."""
    is_lstm = problem.driver == "lstm"
    if is_lstm and onednn_has(problem.dt) and not {"proj", "lens"} & set(problem.with_):
        return layer_by_layer(problem, parameters)
    # Of the other cells, oneDNN gets only the products.
    gains_from_16_bits = not is_lstm and onednn_has(problem.dt) and problem.mb * problem.dhc**2 >= LEAST_16_BIT_PRODUCT
    if problem.dt == "f32" or gains_from_16_bits:
        return partial(float_network(problem, packed="lens" in problem.with_), params=parameters)
    f32_network = cpu_network(problem.replace(dt="f32"), [weight.float() for weight in parameters])

    def network(sequence: torch.Tensor, *rest: Any) -> tuple[torch.Tensor, ...]:
        *batch_sizes, initial_states = rest
        results = f32_network(sequence.float(), *batch_sizes, [state.float() for state in initial_states])
        return tuple(result.to(sequence.dtype) for result in results)

    return network


def recurrent(problem: Recurrent, tensors: Tensors, device: TorchDevice) -> ArrayCall:
    if problem.prop == "FWD_D":
        return training(problem, tensors, device)
    require_offered(problem)
    packed = needs_packed_sequence(problem, device)
    with device.scope(), torch.inference_mode():
        parameters = put_parameters(problem, tensors, device)
        if device.kind == "cpu":
            network = cpu_network(problem, parameters)
        else:
            network = partial(float_network(problem, packed), params=parameters)
    return inference_call(network, Sequences(problem, tensors, device, packed))


lstm = gru = elman = recurrent
