"""The training of PyTorch's LSTM, GRU and RNN, by autograd. A GPU runs cuDNN, and the CPU an LSTM by oneDNN."""

import torch

from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls._arrays.call import ArrayCall
from nnbench.impls._arrays.device import Results
from nnbench.impls._arrays.torch import TorchDevice
from nnbench.impls._peers import decline_if
from nnbench.impls.torch.networks import (
    float_network,
    named_gradients,
    needs_packed_sequence,
    onednn_has,
    put_parameters,
    read_parameters,
    require_offered,
)
from nnbench.impls.torch.sequences import Sequences
from nnbench.tensors.spec import diff
from nnbench.tensors.tensor import Tensors
from nnbench.tensors.types import TYPES


def torch_type(type: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, TYPES[type].numpy_name)
    return dtype


def working_type(problem: Recurrent, device: TorchDevice) -> str:
    """Without oneDNN or cuDNN, 16 bits are slower than f32 between casts, and round a gradient's sum at each step."""
    has_one_type = problem.gradient_type == problem.dt
    if device.kind == "gpu":
        decline_if(not has_one_type, "cuDNN's gradients have the type of its weights")
        return problem.dt
    runs_onednn = problem.driver == "lstm" and not {"proj", "lens"} & set(problem.with_)
    return "bf16" if problem.dt == "bf16" and has_one_type and runs_onednn and onednn_has("bf16") else "f32"


class Step(Sequences):
    """The two passes and their tensors. A parameter's gradient is named by its place among the parameters."""

    def __init__(self, problem: Recurrent, tensors: Tensors, device: TorchDevice) -> None:
        super().__init__(problem, tensors, device, needs_packed_sequence(problem, device))
        self.network = float_network(problem, self.packed)
        self.working_type = torch_type(working_type(problem, device))
        self.result_type = torch_type(problem.dt)
        self.gradient_type = torch_type(problem.gradient_type)
        with device.scope():
            self.parameters = put_parameters(problem, tensors, device)
        self.parameter_names = [f"parameter{number}" for number in range(len(self.parameters))]

    def upload(self) -> None:
        super().upload()
        problem = self.problem
        if problem.prop == "TRAIN":
            for parameter, values in zip(self.parameters, read_parameters(problem, self.tensors), strict=True):
                parameter.copy_(self.device.put(values))
        self.given = {
            name: self.put_sequence(diff(name)) if name == "dst" else self.put_state(diff(name))
            for name in problem.out
            if problem.backward
        }
        self.sums: dict[str, torch.Tensor] = {}  # what --grads=add adds to
        if problem.grads == "add":
            old_gradients = map(self.device.put, read_parameters(problem, self.tensors, diff("")))
            self.sums = dict(zip(self.parameter_names, old_gradients, strict=True))
        if problem.prop == "BWD_DW" and len(self.rows):
            self.forward()

    def forward(self) -> Results:
        names = ["src", *self.problem.states, *self.parameter_names]
        tensors = [self.src, *self.initial_states, *self.parameters]
        inputs = {name: tensor.detach().to(self.working_type) for name, tensor in zip(names, tensors, strict=True)}
        # The zeros that stand in for an absent state need no gradient.
        absent = self.problem.states.keys() - self.tensors.keys()
        self.leaves = {name: tensor.requires_grad_() for name, tensor in inputs.items() if name not in absent}
        states = [inputs[name] for name in self.problem.states]
        parameters = [inputs[name] for name in self.parameter_names]
        outputs = self.network(inputs["src"], *self.batch_sizes, states, params=parameters)
        self.outputs = dict(zip(self.result_names, outputs, strict=True))
        return {name: self.outputs[name].detach().to(self.result_type) for name in self.problem.out}

    def backward(self) -> Results:
        gradients = torch.autograd.grad(
            [self.outputs[name] for name in self.given],
            list(self.leaves.values()),
            [gradient.to(self.working_type) for gradient in self.given.values()],
            retain_graph=self.problem.prop == "BWD_DW",
            materialize_grads=True,
        )
        results = {}
        for name, gradient in zip(self.leaves, gradients, strict=True):
            is_added = name in self.sums
            results[diff(name)] = self.sums[name].add_(gradient) if is_added else gradient.to(self.gradient_type)
        return results

    def compute(self) -> Results:
        if not len(self.rows):
            return {}
        outputs = self.forward() if self.problem.prop != "BWD_DW" else {}
        return {**outputs, **self.backward()} if self.problem.backward else outputs

    def store(self, results: Results) -> None:
        super().store(results)
        problem = self.problem
        if not problem.backward:
            return
        self.store_sequence(diff("src"), results.get(diff("src")))
        for initial, final in problem.states.items():
            self.store_state(diff(initial), results.get(diff(initial)), diff(final))
        if results:
            gradients = [results[diff(name)] for name in self.parameter_names]
        else:
            gradients = list(self.sums.values()) or list(map(torch.zeros_like, self.parameters))
        for name, gradient in named_gradients(problem, list(map(self.device.get, gradients))).items():
            self.tensors[diff(name)].write(gradient)


def training(problem: Recurrent, tensors: Tensors, device: TorchDevice) -> ArrayCall:
    require_offered(problem)
    step = Step(problem, tensors, device)
    return ArrayCall(step.compute, step)


lstm = gru = elman = training
