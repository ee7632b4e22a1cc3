"""PyTorch's LSTM, GRU and RNN. A GPU runs cuDNN, and the CPU an LSTM by oneDNN, on weights packed beforehand."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch

from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls._arrays.call import ArrayCall, Operands
from nnbench.impls._arrays.staging import Staging
from nnbench.impls._arrays.torch import TorchDevice, shared, to_numpy
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.recurrent import only_activation, reorder_gates, require_features, stage_or_zeros, two_biases
from nnbench.tensors.arrays import Array
from nnbench.tensors.tensor import Tensors

# Each operator, and its number in both cuDNN and PyTorch's binding of oneDNN.
MODES = {"rnn_relu": 0, "rnn_tanh": 1, "lstm": 2, "gru": 3}
GATE_ORDERS = {"lstm": "ifzo", "gru": "run", "elman": "h"}
MAX_PERSISTENT_CELLS = 192  # up to here, PyTorch may pick cuDNN's persistent algorithm
LEAST_16_BIT_PRODUCT = 1 << 18  # multiplications for one gate; a smaller step is faster in f32
Weights = dict[tuple[int, int], list[torch.Tensor]]  # by layer and direction
Network = Callable[..., tuple[torch.Tensor, ...]]  # from the input and the start states to dst and the final states

warnings.filterwarnings("ignore", "LSTM with projections is not supported with oneDNN")


def operator_name(problem: Recurrent) -> str:
    if problem.driver == "elman":
        return f"rnn_{only_activation(problem, 'PyTorch', ('tanh', 'relu')).name}"
    return problem.driver


def cell_weights(problem: Recurrent, tensors: Tensors, layer: int, direction: int) -> list[Array]:
    """Return the weights of one direction of one layer in PyTorch's order: w, r, two biases, the projection."""
    order = GATE_ORDERS[problem.driver]
    gated = [reorder_gates(tensors[f"{name}{layer}"], problem.gates, order) for name in "wr"]
    if "bias" in problem.with_:
        gated += two_biases(reorder_gates(tensors[f"b{layer}"], problem.gates, order), order)
    weights = [weight[direction].reshape(-1, *weight.shape[3:]) for weight in gated]
    if "proj" in problem.with_:
        weights.append(tensors[f"proj{layer}"].read()[direction])
    return weights


def onednn_has(type: str) -> bool:
    """Tell whether PyTorch hands work in this type to oneDNN on this processor."""
    if not torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        return False
    ops = torch.ops.mkldnn
    return bool({"f32": True, "bf16": ops._is_mkldnn_bf16_supported(), "f16": ops._is_mkldnn_fp16_supported()}[type])


def needs_packed_sequence(problem: Recurrent, device: TorchDevice) -> bool:
    """cuDNN's persistent algorithm falls short of f32's accuracy, and a packed sequence avoids it."""
    small = problem.dhc <= MAX_PERSISTENT_CELLS and "proj" not in problem.with_
    return "lens" in problem.with_ or (device.kind == "gpu" and problem.dt == "f32" and small)


def layer_by_layer(problem: Recurrent, weights: Weights) -> Network:
    """Do what torch.compile makes of a frozen model. torch.lstm calls the same operator, but repacks at each call."""
    has_bias = "bias" in problem.with_
    reorder = torch.ops.mkldnn._reorder_mkldnn_rnn_layer_weight
    batch_first = False
    reordered = {}
    for (layer, direction), (w, r, *biases) in weights.items():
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


def whole_network(problem: Recurrent, weights: Weights, packed: bool) -> Network:
    """Run all layers by one call of an operator such as torch.lstm."""
    name = operator_name(problem)
    parameters = [weight for of_direction in weights.values() for weight in of_direction]
    bidirectional = problem.directions == 2
    if parameters[0].is_cuda:  # nn.LSTM.flatten_parameters would leave bf16 out
        projection_size = problem.dic if "proj" in problem.with_ else 0
        sizes = (problem.dhc, projection_size, problem.l)
        batch_first = False
        torch._cudnn_rnn_flatten_weight(
            parameters, len(weights[0, 0]), problem.slc, MODES[name], *sizes, batch_first, bidirectional
        )
    settings = {"has_biases": "bias" in problem.with_, "num_layers": problem.l, "bidirectional": bidirectional}
    if not packed:
        settings["batch_first"] = False
    operator: Network = partial(getattr(torch, name), params=parameters, dropout=0.0, train=False, **settings)
    if name == "lstm":
        return operator
    # The other cells take their one state without a list.
    return lambda *arguments: operator(*arguments[:-1], *arguments[-1])


def cpu_network(problem: Recurrent, weights: Weights) -> Network:
    """Without oneDNN, a 16-bit network is several times slower than one in f32 between two casts, which are timed."""
    is_lstm = problem.driver == "lstm"
    if is_lstm and onednn_has(problem.dt) and not {"proj", "lens"} & set(problem.with_):
        return layer_by_layer(problem, weights)
    # Of the other cells, oneDNN gets only the products.
    gains_from_16_bits = not is_lstm and onednn_has(problem.dt) and problem.mb * problem.dhc**2 >= LEAST_16_BIT_PRODUCT
    if problem.dt == "f32" or gains_from_16_bits:
        return whole_network(problem, weights, packed="lens" in problem.with_)
    f32_weights = {key: [weight.float() for weight in of_direction] for key, of_direction in weights.items()}
    f32_network = cpu_network(problem.replace(dt="f32"), f32_weights)

    def network(sequence: torch.Tensor, *rest: Any) -> tuple[torch.Tensor, ...]:
        *batch_sizes, initial_states = rest
        results = f32_network(sequence.float(), *batch_sizes, [state.float() for state in initial_states])
        return tuple(result.to(sequence.dtype) for result in results)

    return network


class Sequences(Operands):
    """The inputs and results in PyTorch's form. A packed sequence holds, step by step, the rows that are active."""

    keeps_addresses = False

    def __init__(self, problem: Recurrent, tensors: Tensors, device: TorchDevice, packed: bool) -> None:
        super().__init__(tensors, device)
        self.problem = problem
        self.packed = packed

    def upload(self) -> None:
        problem = self.problem
        tensors = self.tensors
        to_device = self.device.put
        src = tensors["src"].read()
        self.host_states = [stage_or_zeros(problem, Staging(tensors), name) for name in problem.states]
        if not self.packed:
            self.rows = np.arange(problem.mb)
            self.inputs = [to_device(src)]
        else:
            lens = tensors["lens"].read() if "lens" in tensors else np.full(problem.mb, problem.t)
            self.rows = np.argsort(-lens, kind="stable")[: np.count_nonzero(lens)]  # longest first, and none empty
            steps, sorted_rows = np.nonzero(np.arange(problem.t)[:, None] < lens[self.rows])
            self.packed_indices = (steps, self.rows[sorted_rows])
            batch_sizes = torch.from_numpy(np.bincount(steps))
            self.inputs = [to_device(src[self.packed_indices]), batch_sizes]
        self.initial_states = [to_device(state.take(self.rows, axis=2)).flatten(0, 1) for state in self.host_states]

    def store(self, results: Mapping[str, torch.Tensor]) -> None:
        super().store(self.unpacked(results) if self.packed else results)

    def unpacked(self, results: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Put the rows back in the batch's order, and fill in those of length 0."""
        problem = self.problem
        empty = (state.copy() if problem.empty_state == "keep" else np.zeros_like(state) for state in self.host_states)
        finals = dict(zip(problem.states.values(), empty, strict=True))
        dst = np.zeros((problem.t, problem.mb, problem.directions * problem.dic), finals["hn"].dtype)
        if results:
            dst[self.packed_indices] = to_numpy(results["dst"])
            for name, state in finals.items():
                state[:, :, self.rows] = to_numpy(results[name]).reshape(*state.shape[:2], len(self.rows), -1)
        return {name: shared(values) for name, values in {"dst": dst, **finals}.items()}


def recurrent(problem: Recurrent, tensors: Tensors, device: TorchDevice) -> ArrayCall:
    require_features(problem, "PyTorch", "--with=proj", "--with=lens")
    decline_if("proj" in problem.with_ and problem.dic >= problem.dhc, "PyTorch's projection must be narrower than dhc")
    with device.scope(), torch.inference_mode():
        keys = product(range(problem.l), range(problem.directions))
        weights = {key: list(map(device.put, cell_weights(problem, tensors, *key))) for key in keys}
        packed = needs_packed_sequence(problem, device)
        network = cpu_network(problem, weights) if device.kind == "cpu" else whole_network(problem, weights, packed)
    sequences = Sequences(problem, tensors, device, packed)

    def compute() -> dict[str, torch.Tensor]:
        results = network(*sequences.inputs, sequences.initial_states) if len(sequences.rows) else ()
        return dict(zip(("dst", *problem.states.values()), results, strict=False))

    return ArrayCall(compute, sequences, torch.inference_mode)


lstm = gru = elman = recurrent
