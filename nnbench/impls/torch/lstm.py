"""PyTorch's LSTM, which runs cuDNN on a GPU and, where it can, oneDNN on the CPU, on weights packed beforehand."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch

from nnbench.drivers.lstm.problem import Lstm
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.lstm import regated, require_features, staged
from nnbench.impls._peers.staging import Staging
from nnbench.impls.torch.call import Operands, TorchCall
from nnbench.impls.torch.device import TorchDevice, shared, to_numpy
from nnbench.tensors.arrays import Array
from nnbench.tensors.tensor import Tensors

LSTM_MODE = 2  # in both cuDNN and PyTorch's binding of oneDNN
SMALL_CELL = 192
Cells = dict[tuple[int, int], list[torch.Tensor]]  # the weights, by layer and direction
Network = Callable[..., tuple[torch.Tensor, ...]]  # from the input and the start states to dst, hn and cn

warnings.filterwarnings("ignore", "LSTM with projections is not supported with oneDNN")


def cell_weights(problem: Lstm, tensors: Tensors, layer: int, direction: int) -> list[Array]:
    """In PyTorch's order: w, r, two biases, the projection."""
    names = (f"{name}{layer}" for name in "wrb")
    gated = [regated(tensors[name], problem.gates, "ifzo")[direction] for name in names if name in tensors]
    weights = [weight.reshape(4 * problem.dhc, *weight.shape[2:]) for weight in gated]
    if "bias" in problem.with_:
        weights.append(np.zeros_like(weights[-1]))
    if "proj" in problem.with_:
        weights.append(tensors[f"proj{layer}"].read()[direction])
    return weights


def native_types(problem: Lstm) -> list[str]:
    """Those in which PyTorch hands this problem to oneDNN on this processor."""
    if not torch.backends.mkldnn.is_available() or {"proj", "lens"} & set(problem.with_):  # type: ignore[no-untyped-call]
        return []
    ops = torch.ops.mkldnn
    supported = {"f32": True, "bf16": ops._is_mkldnn_bf16_supported(), "f16": ops._is_mkldnn_fp16_supported()}
    return [type for type in supported if supported[type]]


def runs_packed(problem: Lstm, device: TorchDevice) -> bool:
    """For a small cell PyTorch picks a cuDNN algorithm that is short of f32's accuracy, unless the input is packed."""
    small = problem.dhc <= SMALL_CELL and "proj" not in problem.with_
    return "lens" in problem.with_ or (device.kind == "gpu" and problem.dt == "f32" and small)


def by_layers(problem: Lstm, cells: Cells) -> Network:
    """What torch.compile makes of a frozen model. torch.lstm calls the same operator, but repacks on every call."""
    bias, packed = "bias" in problem.with_, {}
    for (layer, direction), (w, r, *biases) in cells.items():
        shape = problem.t, problem.mb, problem.input_width(layer)
        pair = torch.ops.mkldnn._reorder_mkldnn_rnn_layer_weight(w, r, problem.dhc, direction == 1, bias, False, shape)
        packed[layer, direction] = *pair, *(biases or (w, r))  # without biases their places are ignored
    cell: Network = partial(
        torch.mkldnn_rnn_layer,
        batch_sizes=(),
        mode=LSTM_MODE,
        hidden_size=problem.dhc,
        num_layers=1,
        has_biases=bias,
        bidirectional=False,
        batch_first=False,
        train=False,
    )

    def network(sequence: torch.Tensor, start: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        states, hn, cn = zip(*start, strict=True), [], []
        for layer in range(problem.l):
            halves = []
            for direction in range(problem.directions):
                half, h, c, _ = cell(sequence, *packed[layer, direction], *next(states), direction == 1)
                halves.append(half)
                hn.append(h)
                cn.append(c)
            sequence = torch.cat(halves, 2) if len(halves) > 1 else halves[0]
        return sequence, torch.stack(hn), torch.stack(cn)

    return network


def at_once(problem: Lstm, cells: Cells, packed: bool) -> Network:
    weights, two_way = [weight for cell in cells.values() for weight in cell], problem.directions == 2
    if weights[0].is_cuda:  # nn.LSTM.flatten_parameters would leave bf16 out
        sizes = problem.dhc, problem.dic if "proj" in problem.with_ else 0, problem.l
        torch._cudnn_rnn_flatten_weight(weights, len(cells[0, 0]), problem.slc, LSTM_MODE, *sizes, False, two_way)
    settings = {"has_biases": "bias" in problem.with_, "num_layers": problem.l, "bidirectional": two_way}
    padded = {} if packed else {"batch_first": False}
    return partial(torch.lstm, params=weights, dropout=0.0, train=False, **settings, **padded)


def on_cpu(problem: Lstm, cells: Cells) -> Network:
    """Without oneDNN a 16-bit LSTM is several times slower than one in f32 between two casts, which are timed."""
    native = native_types(problem)
    if problem.dt in ("f32", *native):
        return by_layers(problem, cells) if native else at_once(problem, cells, "lens" in problem.with_)
    wide = on_cpu(
        problem.replace(dt="f32"), {place: [weight.float() for weight in cell] for place, cell in cells.items()}
    )

    def network(sequence: torch.Tensor, *rest: Any) -> tuple[torch.Tensor, ...]:
        *batch_sizes, start = rest
        results = wide(sequence.float(), *batch_sizes, [state.float() for state in start])
        return tuple(result.to(sequence.dtype) for result in results)

    return network


class Sequences(Operands):
    """The inputs and results in PyTorch's form. A packed sequence holds, step by step, the rows that still run."""

    def __init__(self, problem: Lstm, tensors: Tensors, device: TorchDevice, packed: bool) -> None:
        super().__init__(tensors, device)
        self.problem, self.packed = problem, packed

    def upload(self) -> None:
        problem, tensors, take = self.problem, self.tensors, self.device.take
        src = tensors["src"].read()
        self.states = [staged(problem, Staging(tensors), name) for name in ("h0", "c0")]
        if not self.packed:
            self.rows, self.inputs = np.arange(problem.mb), [take(src)]
        else:
            lens = tensors["lens"].read() if "lens" in tensors else np.full(problem.mb, problem.t)
            self.rows = np.argsort(-lens, kind="stable")[: np.count_nonzero(lens)]
            steps, ranks = np.nonzero(np.arange(problem.t)[:, None] < lens[self.rows])
            self.places = steps, self.rows[ranks]
            self.inputs = [take(src[self.places]), torch.from_numpy(np.bincount(steps))]
        self.start = [take(state.take(self.rows, axis=2)).flatten(0, 1) for state in self.states]

    def store(self, made: Mapping[str, torch.Tensor]) -> None:
        if not self.packed:
            return super().store(made)
        problem, kept = self.problem, self.problem.empty_state == "keep"
        hn, cn = (state.copy() if kept else np.zeros_like(state) for state in self.states)
        dst = np.zeros((problem.t, problem.mb, problem.directions * problem.dic), hn.dtype)
        if made:
            dst[self.places] = to_numpy(made["dst"])
            for state, name in (hn, "hn"), (cn, "cn"):
                state[:, :, self.rows] = to_numpy(made[name]).reshape(*state.shape[:2], len(self.rows), -1)
        return super().store({"dst": shared(dst), "hn": shared(hn), "cn": shared(cn)})


def lstm(problem: Lstm, tensors: Tensors, device: TorchDevice) -> TorchCall:
    require_features(problem, "PyTorch", "--with=proj", "--with=lens")
    decline_if("proj" in problem.with_ and problem.dic >= problem.dhc, "PyTorch's projection must be narrower than dhc")
    with device.scope():
        places = product(range(problem.l), range(problem.directions))
        cells = {place: list(map(device.take, cell_weights(problem, tensors, *place))) for place in places}
        packed = runs_packed(problem, device)
        network = on_cpu(problem, cells) if device.kind == "cpu" else at_once(problem, cells, packed)
    sequences = Sequences(problem, tensors, device, packed)

    def compute() -> dict[str, torch.Tensor]:
        results = network(*sequences.inputs, sequences.start) if len(sequences.rows) else ()
        return dict(zip(("dst", "hn", "cn"), results, strict=False))

    return TorchCall(compute, sequences)
