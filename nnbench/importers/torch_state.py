"""Undoes what a forward pass does to a PyTorch model and its inputs.

A deep copy would double the model's memory, and fails on many models. So the pass runs on the model itself.
"""

import sys
from collections import deque
from collections.abc import Iterable
from contextlib import ExitStack
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from nnbench.errors import UsageError

MUTABLE_CONTAINERS = (dict, list, set, deque)


def is_shared(value: Any) -> bool:
    """Python's modules, and the standard library's objects such as loggers, belong to the whole program."""
    package = str(type(value).__module__).partition(".")[0]
    is_standard = package in sys.stdlib_module_names and not isinstance(value, SimpleNamespace)
    return is_standard or isinstance(value, ModuleType)


def members(value: Any) -> list[Any]:
    """Return what a container or an object refers to."""
    found: list[Any] = []
    if isinstance(value, dict):
        found += value.values()
    elif isinstance(value, (*MUTABLE_CONTAINERS, tuple)):
        found += value
    if not is_shared(value) and isinstance(getattr(value, "__dict__", None), dict):
        found.append(vars(value))
    return found


def contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def restore_container(container: Any, saved: list[Any]) -> None:
    if list(map(id, contents(container))) == list(map(id, saved)):
        return
    container.clear()
    if isinstance(container, dict):
        count = len(saved) // 2
        for key, value in zip(saved[:count], saved[count:], strict=True):
            container[key] = value
    elif isinstance(container, set):
        container.update(saved)
    else:
        container.extend(saved)


def placement(tensor: Tensor) -> tuple[object, ...]:
    return tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


def restore_placement(tensor: Tensor, view: Tensor) -> None:
    """Undo a change of shape in place, or an assignment to `data`."""
    if placement(tensor) != placement(view):
        tensor.data = view


def is_strided(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested


class Snapshot(ExitStack):
    """On exit, all that was added is as it was. A tensor's elements are copied only when something writes to them."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: dict[int, Any] = {}  # it holds the objects, so that no other gets their id
        self.storages: set[torch.UntypedStorage] = set()
        self.copied: set[tuple[object, ...]] = set()

    def add(self, root: Any) -> None:
        """Remember the containers, attributes and tensors that can be reached from `root`."""
        pending = [root]
        while pending:
            value = pending.pop()
            if id(value) in self.seen:
                continue
            self.seen[id(value)] = value
            if isinstance(value, Tensor):
                self.add_tensor(value)
                continue
            if isinstance(value, torch.Generator):
                self.callback(value.set_state, value.get_state())
            if isinstance(value, MUTABLE_CONTAINERS):
                self.callback(restore_container, value, contents(value))
            if isinstance(value, torch.jit.ScriptModule):  # its tensors are not among its attributes
                pending += [*value.parameters(), *value.buffers()]
            pending += members(value)

    def add_tensor(self, tensor: Tensor) -> None:
        if torch.nn.parameter.is_lazy(tensor):
            raise UsageError("the model has lazy parameters, which tracing would initialise; run it once first")
        if is_strided(tensor):
            self.storages.add(tensor.untyped_storage())
            self.callback(restore_placement, tensor, tensor.detach())

    def before_write(self, tensors: Iterable[Tensor]) -> None:
        for tensor in filter(is_strided, tensors):
            if tensor.untyped_storage() in self.storages and placement(tensor) not in self.copied:
                self.copied.add(placement(tensor))
                self.callback(tensor.detach().copy_, tensor.clone())
