"""LSTM data: dense, different for every gate, and scaled so that every option changes the answer."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from nnbench.drivers.fills import Dice, landmarks, signed, uniform
from nnbench.drivers.lstm.problem import Lstm, link_prefix
from nnbench.tensors.arrays import Array, Arrays, convert

BOUNDED = ("sigmoid", "tanh", "softsign", "hardsigmoid", "scaledtanh")
FRACTIONS = ("sigmoid", "hardsigmoid")  # gates from 0 to 1


def calm(problem: Lstm) -> float:
    """Scales what enters the gates, where a gate above 1 would let the state grow without end."""
    gates = problem.act[::3]
    if all(gate.name in FRACTIONS for gate in gates):
        return 1.0
    steepest = max(max(1, abs(gate.alpha) * max(1, abs(gate.beta))) for gate in gates)
    return (0.7 if all(gate.name in BOUNDED for gate in gates) else 0.35) / steepest


def is_tame(problem: Lstm) -> bool:
    """Whether the state stays small whatever enters the gates."""
    return calm(problem) == 1 and all(a.name in BOUNDED for a in problem.act) and problem.couple != "cldnn"


def layer_weights(problem: Lstm, layer: int, rng: Generator) -> Arrays:
    p, specs = problem, problem.weights(layer)
    # Under a small clip, much of what enters the gates must still stay below it.
    gain = calm(p) * min(1, p.clip or 1)
    recurrence = (1 if is_tame(p) else 0.4) * min(1, 0.4 + p.dhc / 16) * (0.6 if "ln" in specs else 1)
    # A projection fills half of its clip, and the matrices that read it make up for that.
    output = min(2, p.proj_clip or 0.4) / 0.4 if "proj" in specs else 1
    deviations = {
        "w": gain * (1 if layer == 0 else (2.5 if is_tame(p) else 1.5) / output) / math.sqrt(p.input_width(layer)),
        "r": gain * recurrence / output / math.sqrt(p.sic),
        "b": gain * 0.5,
        "peep": gain * (0.5 if is_tame(p) else 0.15) / min(1, 2 * p.cell_clip or 1),
        "proj": output / math.sqrt(p.dhc),
        "projb": output * 0.15,
    }
    weights = {}
    for name, spec in specs.items():
        if name == "ln":
            weights[name] = uniform(rng, spec.dims, spec.type, 0.5 * gain, 1.3 * gain)
        else:
            weights[name] = signed(rng, spec.dims, spec.type, 0.4 * deviations[name], 1.5 * deviations[name])
    if "b" in weights and is_tame(p):  # every fourth cell remembers for long
        gate, sign = ("i", -1) if p.couple == "onnx" else ("f", 1)
        remembering = weights["b"][:, p.gates.index(gate), 1::4]
        remembering[...] = convert(sign * rng.uniform(1.5, 3, remembering.shape), specs["b"].type)
    return weights


def spiky(rng: Generator, dims: tuple[int, ...], type: str, size: float) -> Array:
    """Rows whose weight lies in two channels, so that a single column of a matrix shows in a wide layer."""
    width, rows = dims[-1], math.prod(dims[:-1])
    values = signed(rng, (rows, width), type, size / 8, size / 2)
    every, height = np.arange(rows), size * math.sqrt(width / 3)
    values[every, landmarks(rng, width, rows, start=1)] = height * rng.choice([-0.9, 0.8], rows)
    values[::2, -1] = height * rng.choice([-1, 1], len(every[::2]))
    return values.reshape(dims)


def lengths(problem: Lstm, fill: str, rng: Generator) -> Array:
    """Unsorted, with the whole sequence, one step and none among them. The timed fill has no empty row."""
    t, n = problem.t, problem.mb
    wanted = {"random": [t, t // 2, 1], "sharp": [t - 1, 0, t, 1], "extreme": [t, 1, 0], "special": [t // 2, t - 1, 0]}[
        fill
    ]
    lens = np.append(wanted, rng.integers(min(1, t), t + 1, n))[:n]
    return convert(rng.permutation(np.clip(lens, min(t, fill == "random"), t)), "s32")


def changing_inputs(problem: Lstm, fill: str, rng: Generator) -> Arrays:
    p, specs = problem, problem.inputs
    gain = calm(p) * min(1, p.clip or 1)
    sizes = {"src": 1.0, "h0": 0.5, "c0": min(0.8, 2 * p.cell_clip or 1), "gates": 1.2 * gain}
    if "proj" in p.with_:
        sizes["h0"] *= min(2, p.proj_clip or 0.4) / 0.4
    inputs = {}
    for name in (name for name in sizes if name in specs):
        dims, type, size = specs[name].dims, specs[name].type, sizes[name]
        if fill == "sharp" and name in ("src", "h0"):
            inputs[name] = spiky(rng, dims, type, size)
        else:
            inputs[name] = signed(rng, dims, type, 0.2 * size, 1.6 * size)
    if fill == "extreme":
        saturate(p, inputs)
    if "lens" in specs:
        inputs["lens"] = lengths(p, fill, rng)
        if fill == "special":  # nothing may read past a row's length
            inputs["src"][np.arange(p.t)[:, None] >= inputs["lens"]] = np.nan
    return inputs


def saturate(problem: Lstm, inputs: Arrays) -> None:
    """Gates far into saturation, where a ratio of exponentials overflows, and cells beyond any clip."""
    tame = is_tame(problem)
    for name in inputs.keys() & {"src", "gates"}:
        rows = inputs[name].reshape(problem.t * problem.mb, -1) if inputs[name].size else inputs[name]
        strong, mild = (80, 5) if tame else (max(2, min(8, problem.clip)), 1.5)
        rows[:] = convert(rows * np.resize([strong, mild, 1], len(rows))[:, None], problem.dt) if rows.size else 0
    if "c0" in inputs:
        cells = inputs["c0"][..., ::2]
        cells *= cells.dtype.type(max(64 if tame else 2, min(4 * problem.cell_clip, 64)))


def generate(problem: Lstm, fill: str, dice: Dice) -> Iterator[Arrays]:
    if fill == "special" and "lens" not in problem.with_:
        return
    inputs = changing_inputs(problem, fill, dice.fresh)
    for link in range(problem.chain if problem.part != "elt" else 0):
        for layer in range(problem.l):
            weights = layer_weights(problem, layer, dice.fixed)
            inputs |= {f"{link_prefix(link)}{name}{layer}": values for name, values in weights.items()}
    yield inputs
