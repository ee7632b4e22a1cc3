"""The sequences and states of a recurrent network in PyTorch's form."""

import numpy as np
import torch

from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls._arrays.call import ArrayCall, Operands
from nnbench.impls._arrays.device import Results
from nnbench.impls._arrays.staging import Staging
from nnbench.impls._arrays.torch import TorchDevice
from nnbench.impls._peers.recurrent import stage_or_zeros
from nnbench.impls.torch.networks import Network
from nnbench.tensors.tensor import Tensors


class Sequences(Operands):
    """A packed sequence holds, step by step, the rows that are active. Its states have the longest rows first."""

    keeps_addresses = False

    def __init__(self, problem: Recurrent, tensors: Tensors, device: TorchDevice, packed: bool) -> None:
        super().__init__(tensors, device)
        self.problem = problem
        self.packed = packed
        self.result_names = ("dst", *problem.states.values())

    def upload(self) -> None:
        problem = self.problem
        self.rows = np.arange(problem.mb)
        self.batch_sizes: list[torch.Tensor] = []  # the argument that only a packed sequence has
        if self.packed:
            lens = self.tensors["lens"].read() if "lens" in self.tensors else np.full(problem.mb, problem.t)
            self.rows = np.argsort(-lens, kind="stable")[: np.count_nonzero(lens)]  # none is empty
            steps, sorted_rows = np.nonzero(np.arange(problem.t)[:, None] < lens[self.rows])
            self.packed_indices = (steps, self.rows[sorted_rows])
            self.batch_sizes = [torch.from_numpy(np.bincount(steps))]
        self.src = self.put_sequence("src")
        self.initial_states = list(map(self.put_state, problem.states))

    def put_sequence(self, name: str) -> torch.Tensor:
        values = self.tensors[name].read().reshape(self.problem.t, self.problem.mb, -1)
        sequence: torch.Tensor = self.device.put(values[self.packed_indices] if self.packed else values)
        return sequence

    def put_state(self, name: str) -> torch.Tensor:
        values = stage_or_zeros(self.problem, Staging(self.tensors), name)
        state: torch.Tensor = self.device.put(values.take(self.rows, axis=2)).flatten(0, 1)
        return state

    def store(self, results: Results) -> None:
        """There are no results if all rows are empty."""
        self.store_sequence("dst", results.get("dst"))
        for initial, final in self.problem.states.items():
            self.store_state(final, results.get(final), initial)

    def store_sequence(self, name: str, result: torch.Tensor | None) -> None:
        if name not in self.tensors:
            return
        tensor = self.tensors[name]
        values = np.zeros(tensor.dims, tensor.dtype)
        if result is not None:
            live = self.packed_indices if self.packed else ...
            values[live] = self.device.get(result).reshape(*result.shape[:-1], *tensor.dims[2:])
        tensor.write(values)

    def store_state(self, name: str, result: torch.Tensor | None, origin: str) -> None:
        """A row of length 0 hands on what the state `origin` holds, unless --empty-state=zero."""
        if name not in self.tensors:
            return
        tensor = self.tensors[name]
        is_kept = len(self.rows) < self.problem.mb and self.problem.empty_state == "keep" and origin in self.tensors
        values = self.tensors[origin].read() if is_kept else np.zeros(tensor.dims, tensor.dtype)
        if result is not None:
            values[:, :, self.rows] = self.device.get(result).reshape(*tensor.dims[:2], len(self.rows), -1)
        tensor.write(values)


def inference_call(network: Network, sequences: Sequences) -> ArrayCall:
    def compute() -> Results:
        if not len(sequences.rows):
            return {}
        results = network(sequences.src, *sequences.batch_sizes, sequences.initial_states)
        return dict(zip(sequences.result_names, results, strict=True))

    return ArrayCall(compute, sequences, torch.inference_mode)
