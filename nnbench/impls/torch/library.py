"""PyTorch as the formulas use it."""

import torch

from nnbench.impls._peers.formulas import Library

LEAST_NORMAL = 2.0**-126


def cast(values: torch.Tensor, type: str) -> torch.Tensor:
    return values.to(getattr(torch, type))


def pad(values: torch.Tensor, axis: int, below: int, above: int) -> torch.Tensor:
    inner_axes = (0, 0) * (values.ndim - 1 - axis)
    return torch.nn.functional.pad(values, (*inner_axes, below, above))


def sqrt(values: torch.Tensor) -> torch.Tensor:
    """On a GPU, the correctly rounded root would take ten instructions. The addend only keeps 0 from giving NaN."""
    return values * torch.rsqrt(values + LEAST_NORMAL) if values.is_cuda else torch.sqrt(values)


LIBRARY = Library(torch, cast, pad, torch.rsqrt, sqrt, lambda like, dims: like.new_zeros(dims))
