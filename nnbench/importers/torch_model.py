"""Runs a PyTorch model, and notes the layers that it executes."""

import inspect
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch._ops import HigherOrderOperator
from torch.ao.nn.quantized.dynamic.modules import rnn as quantised_rnn
from torch.nn.functional import local_response_norm
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from nnbench.drivers.lrn.problem import Lrn
from nnbench.errors import UsageError
from nnbench.importers.batch import Layer, batch_lines, translated
from nnbench.importers.torch_ops import RECURRENT, Call, translator_of
from nnbench.importers.torch_state import Snapshot

# These are followed into the concats and reductions that PyTorch makes of them.
COMPOSITES = {
    *("concat", "concatenate", "hstack", "vstack", "dstack", "row_stack", "column_stack"),
    *("linalg_norm", "linalg_matrix_norm", "frobenius_norm", "cosine_similarity", "pairwise_distance"),
}
RECURRENT_MODULES = (nn.RNNBase, nn.RNNCellBase, quantised_rnn.RNNBase, quantised_rnn.RNNCellBase)
RUNNING_STATISTICS = ("running_mean", "running_var")  # the norms write to them, though their schemas do not say so


def tensors_in(value: Any) -> list[Tensor]:
    return [item for item in (value if isinstance(value, list | tuple) else [value]) if isinstance(item, Tensor)]


class Recorder:
    """Counts layers, each under the name of the module that is running."""

    def __init__(self, owner: object, snapshot: Snapshot, is_grad_enabled: bool) -> None:
        self.snapshot = snapshot
        self.is_grad_enabled = is_grad_enabled  # for the caller
        self.thread = threading.get_ident()
        modules = owner.named_modules() if isinstance(owner, nn.Module) else ()
        self.names = {id(module): name for name, module in modules}
        self.running: list[nn.Module] = []
        self.zero_states: set[torch.UntypedStorage] = set()  # what a recurrent module made for lack of a start state
        self.is_paused = False
        self.autocast_devices: list[str] = []  # as the model has set them for the running call
        self.layers: Counter[Layer] = Counter()

    def enter(self, module: nn.Module, _: Any) -> None:
        if threading.get_ident() != self.thread:
            return
        self.running.append(module)
        if id(module) not in self.names:  # a function called it
            for name, inner in module.named_modules(prefix=type(module).__name__):
                self.names.setdefault(id(inner), name)
        self.snapshot.add(module)
        if isinstance(module, nn.CrossMapLRN2d):
            self.add_untranslated("lrn", "CrossMapLRN2d, which PyTorch runs channel by channel")

    def leave(self, module: nn.Module, *_: Any) -> None:
        if threading.get_ident() == self.thread and self.running and self.running[-1] is module:
            self.running.pop()
            self.zero_states.clear()

    def name(self, operator: str) -> str:
        """One of PyTorch's own modules is one layer. Any other may call several operators."""
        if not self.running:
            return operator
        module = self.running[-1]
        name = self.names[id(module)] or type(module).__name__
        return name if type(module).__module__.startswith(("torch.nn.", "torch.ao.nn.")) else f"{name}/{operator}"

    def trains(self) -> bool:
        """The running module is in training mode, and the nearest one that has parameters learns."""
        if not (self.is_grad_enabled and self.running and self.running[-1].training):
            return False
        parameters = (list(module.parameters()) for module in reversed(self.running))
        return any(parameter.requires_grad for parameter in next(filter(None, parameters), []))

    def add(self, call: Call) -> None:
        if self.is_paused:
            return
        if call.operator == "zeros" and self.running and isinstance(self.running[-1], RECURRENT_MODULES):
            self.zero_states.add(call.results[0].untyped_storage())
        states = tensors_in(call.arguments.get("hx"))
        if states and all(state.untyped_storage() in self.zero_states for state in states):
            del call.arguments["hx"]
        translate = translator_of(call)
        if translate is None:
            return
        layer = translated(self.name(call.operator), partial(translate, replace(call, trains=self.trains())))
        self.layers[layer] += 1
        if isinstance(layer.problem, Lrn) and layer.problem.dir == "FWD_D":  # no problem of LRN has both passes
            self.layers[replace(layer, problem=layer.problem.replace(dir="BWD_D"))] += 1

    def add_untranslated(self, operator: str, reason: str) -> None:
        self.layers[Layer(self.name(operator), None, reason)] += 1

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.is_paused = True
        try:
            yield
        finally:
            self.is_paused = False


class Operators(TorchDispatchMode):
    """Sees ATen's operators, however they are spelled. Only in inference mode does an LSTM arrive here whole."""

    supports_higher_order_operators = True

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.recorder = recorder

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(func, HigherOrderOperator):  # such as torch.cond
            self.recorder.add_untranslated(func.__name__, f"what runs within {func.__name__} is not traced")
            return func(*args, **kwargs)
        operator = func.overloadpacket.__name__
        if func.namespace != "aten":
            operator = f"{func.namespace}::{operator}"
        if operator in COMPOSITES:
            with self:
                result = func.decompose(*args, **kwargs)
            if result is not NotImplemented:
                return result
        arguments = {}
        for position, parameter in enumerate(func._schema.arguments):
            value = args[position] if position < len(args) else kwargs.get(parameter.name, parameter.default_value)
            arguments[parameter.name] = value
            if parameter.name in RUNNING_STATISTICS or (parameter.alias_info and parameter.alias_info.is_write):
                self.recorder.snapshot.before_write(tensors_in(value))
        # PyTorch has turned autocast off by now, but it would have applied to the parts of a recurrent layer.
        device = args[0].device.type if operator.removesuffix("_cell") in RECURRENT else ""
        with torch.autocast(device) if device in self.recorder.autocast_devices else nullcontext():
            result = func(*args, **kwargs)
        self.recorder.add(Call(operator, arguments, tensors_in(result)))
        return result


class Functions(TorchFunctionMode):
    """Sees LRN, which is no operator: PyTorch composes it in Python."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self.recorder.autocast_devices = list(filter(torch.is_autocast_enabled, ("cpu", "cuda")))
        if func is not local_response_norm:
            return func(*args, **kwargs)
        with self.recorder.paused():
            result = func(*args, **kwargs)
        bound = inspect.signature(func).bind(*args, **kwargs)
        bound.apply_defaults()
        self.recorder.add(Call(func.__name__, bound.arguments, [result]))
        return result


def trace(model: Callable[..., Any], /, *inputs: Any, **keywords: Any) -> str:
    """Run `model(*inputs, **keywords)` once, and return the text of a batch file with the layers that it executes.

    `model` is a module, one of its methods, or a function. The model and the inputs are left as they were.
    """
    if not callable(model):
        raise UsageError(f"trace takes a PyTorch module or a function, not a {type(model).__name__}")
    owner = getattr(model, "__self__", model)
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []  # type: ignore[no-untyped-call]
    is_grad_enabled = torch.is_grad_enabled()
    with torch.random.fork_rng(gpus), torch.inference_mode(), Snapshot() as snapshot:
        snapshot.add((owner, inputs, keywords))
        recorder = Recorder(owner, snapshot, is_grad_enabled)
        snapshot.callback(torch.clear_autocast_cache)  # weights that were cast here could not be trained
        with (
            torch.compiler.set_stance("force_eager"),  # or a compiled model would be marked as one not to compile
            register_module_forward_pre_hook(recorder.enter),
            register_module_forward_hook(recorder.leave, always_call=True),
            Functions(recorder),
            Operators(recorder),
        ):
            model(*inputs, **keywords)
    layers = [replace(layer, count=count) for layer, count in recorder.layers.items()]
    heading = f"Traced from {getattr(model, '__qualname__', type(model).__name__)}"
    return "".join(f"{line}\n" for line in batch_lines(heading, layers))
