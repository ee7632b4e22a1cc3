"""Concat in PyTorch, on the CPU or with --engine=gpu. It writes the output that it names."""

import torch

import nnbench


@nnbench.kernel(arrays="torch", supports={"dt": "any"})
def concat(problem, sources, dst):
    torch.cat(sources, problem.axis, out=dst)
