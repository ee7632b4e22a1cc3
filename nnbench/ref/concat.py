"""The sources, each times its scale, one after another along the axis."""

import numpy as np

from nnbench.drivers.concat.problem import Concat
from nnbench.tensors.arrays import Arrays


def concat(problem: Concat, inputs: Arrays) -> Arrays:
    sources = [inputs[f"src{source}"] for source in range(len(problem.shapes))]
    if problem.attr_scales:
        scales = np.array(problem.scales, np.float32)
        sources = [source.astype(np.float64) * scale for source, scale in zip(sources, scales, strict=True)]
    return {"dst": np.concatenate(sources, problem.axis)}
