"""LSTM data: dense, different for every gate, and scaled so that every option changes the answer."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.random import Generator

from nnbench.drivers.fills import Seeds, landmarks, signed, uniform
from nnbench.drivers.lstm.activations import BOUNDED, FRACTIONS
from nnbench.drivers.lstm.problem import Lstm, link_prefix
from nnbench.tensors.arrays import Array, Arrays, convert
from nnbench.tensors.spec import TensorSpec

THROUGH_ZERO = ("tanh", "softsign", "scaledtanh", "relu", "leakyrelu", "elu")
TWINS = [1, -3]  # channels of src
HELD_STEPS = 32
FAINT = 2**-7  # no signal is made weaker than this, so that f16 holds it and the weights that read it


def calm(problem: Lstm) -> float:
    """Scales what enters the gates, where a gate above 1 would let the state grow without end."""
    gates = problem.act[::3]
    if all(gate.name in FRACTIONS for gate in gates):
        return 1.0
    steepest = max(max(1, abs(gate.alpha) * max(1, abs(gate.beta))) for gate in gates)
    return (0.7 if all(gate.name in BOUNDED for gate in gates) else 0.35) / steepest


def gain(problem: Lstm) -> float:
    """The size of what enters the gates. Under a small clip, much of it must still stay below the clip."""
    return calm(problem) * min(1, problem.clip or 1)


def cell_size(problem: Lstm) -> float:
    """Of z and c, beside their usual size: a clip that always bit would hide every error in z."""
    can_shrink = all(a.name in THROUGH_ZERO for a in (*problem.act[1::3], *problem.act[2::3]))
    return min(1, problem.cell_clip / 0.4 / gain(problem)) if problem.cell_clip and can_shrink else 1


def hidden_size(problem: Lstm) -> float:
    """Of o Q(c), beside its usual size. The matrices that read it make up for that."""
    is_usual = all(a.name in THROUGH_ZERO for a in problem.act[2::3]) and problem.has_bounded_state
    return max(FAINT, cell_size(problem) * min(1, 1.3 * gain(problem))) if is_usual else 1


def output_size(problem: Lstm) -> float:
    """Of h: a projection fills half of its clip."""
    return max(FAINT, min(2, problem.proj_clip or 0.4) / 0.4) if "proj" in problem.with_ else hidden_size(problem)


def deviations(p: Lstm, layer: int) -> dict[str, float]:
    tame, output = p.has_bounded_state, output_size(p)
    recurrence = (1 if tame else 0.4) * min(1, 0.4 + p.dhc / 16) * (0.6 if "ln" in p.with_ else 1)
    return {
        "w": gain(p) * (1 if layer == 0 else (2.5 if tame else 1.5) / output) / math.sqrt(p.input_width(layer)),
        "r": gain(p) * recurrence / output / math.sqrt(p.sic),
        "b": gain(p) * 0.5,
        "peep": gain(p) * (0.5 if tame else 0.15) / max(FAINT, min(1, 2 * p.cell_clip or 1)),
        "proj": output / hidden_size(p) / math.sqrt(p.dhc),
        "projb": output * 0.15,
    }


def lower_gates(problem: Lstm, bias: Array) -> None:
    """A forget gate that rests near 1 would let the state grow without end."""
    for direction, own in enumerate(bias):
        gate, rows = problem.activations(direction)[0], [problem.gates.index(name) for name in "ifo"]
        if gate.name == "softplus" or (gate.name == "affine" and gate.alpha):
            own[rows] = own[rows].astype(np.float32) + (
                -1 if gate.name == "softplus" else (0.3 - gate.beta) / gate.alpha
            )


def shape_biases(problem: Lstm, bias: Array, rng: Generator, special: bool) -> None:
    p, long = problem, slice(1, None, 4)

    def put(gate: str, cells: slice | int, values: Array | float) -> None:
        bias[:, p.gates.index(gate), cells] = values

    if p.has_bounded_state and not special:  # these cells remember for long
        name, sign = ("i", -1) if p.couple == "onnx" else ("f", 1)
        put(name, long, sign * rng.uniform(1.5, 3, bias[:, 0, long].shape))
    elif p.has_bounded_state:
        if p.t <= HELD_STEPS:  # these hold what a strong start puts in; over more steps they would only gather errors
            put("f", long, 4)
            put("i", long, -4)
        # A few gates are far into saturation.
        for number, name in enumerate("ifzo" * 2):
            put(name, slice(2 + 4 * number, -1, 64), 100 * (-1) ** (number + number // 4))
    if (
        special and p.dhc > 1 and (p.clip >= 1 or (p.cell_clip >= 1 and p.has_bounded_state))
    ):  # even a wide clip must bite
        for name in "ifzo" if p.has_bounded_state else "zo":
            put(name, 0, (2 * p.clip or 8) * (-1 if name == "z" else 1))


def layer_weights(problem: Lstm, layer: int, rng: Generator, special: bool) -> Arrays:
    p, specs, sizes, weights = problem, problem.weights(layer), deviations(problem, layer), {}
    for name, spec in specs.items():
        if name == "ln":
            weights[name] = uniform(rng, spec.dims, spec.type, 0.5 * gain(p), 1.3 * gain(p))
        elif special and name in ("w", "r", "proj"):
            weights[name] = peaky(p, rng, spec, sizes[name])
            if is_pair(p):
                alternate_signs(weights[name], 2)
        else:
            weights[name] = signed(rng, spec.dims, spec.type, 0.4 * sizes[name], 1.5 * sizes[name])
    for name in weights.keys() & ({"ln", "b"} if "ln" in weights else {"w", "r", "b"}) if cell_size(p) < 1 else ():
        scale(weights[name][:, p.gates.index("z")], cell_size(p))
    if special and "ln" in weights and p.dhc <= 4:  # so few cells amplify errors, and one fill must not
        scale(weights["r"], 1 / 8)
    if "b" in weights:
        lower_gates(p, weights["b"])
        shape_biases(p, weights["b"], rng, special)
    if special and layer == 0 and has_twins(p):
        weights["w"][..., TWINS] = convert(2 * sizes["w"] * rng.uniform(-1, 1, (*specs["w"].dims[:-1], 1)), p.dt)
    return weights


def is_pair(problem: Lstm) -> bool:
    """The norm of two cells is the sign of their difference, which one fill must keep far from 0."""
    return "ln" in problem.with_ and problem.dhc == 2


def alternate_signs(values: Array, axes: int) -> None:
    """Like a chessboard, over that many last axes."""
    signs = 1 - 2 * (np.indices(values.shape[-axes:]).sum(0) % 2)
    scale(values, np.sign(values.astype(np.float32)) * signs)


def all_weights(problem: Lstm, rng: Generator, special: bool = False) -> Arrays:
    return {
        f"{link_prefix(link)}{name}{layer}": values
        for link in range(problem.chain if problem.part != "elt" else 0)
        for layer in range(problem.l)
        for name, values in layer_weights(problem, layer, rng, special).items()
    }


def has_twins(problem: Lstm) -> bool:
    """Whether two large inputs with equal weights cancel, which a 16-bit accumulator does not survive."""
    return problem.dt != "f32" and problem.slc >= 8 and problem.part != "elt"


def peaky(problem: Lstm, rng: Generator, spec: TensorSpec, size: float) -> Array:
    """Each row has most of its weight in one column, so that the loss of a column shows in a wide layer."""
    values, width = signed(rng, spec.dims, spec.type, 0.2 * size, 0.7 * size), spec.dims[-1]
    for matrix in values.reshape(spec.dims[0], -1, width):
        first = problem.gates.index("z") * problem.dhc if len(spec.dims) == 4 else 0  # the gate that shows the most
        rows = (first + np.arange(len(matrix))) % len(matrix)
        matrix[rows, landmarks(rng, width, len(rows))] = size * math.sqrt(width) * rng.choice([-0.9, 0.8], len(rows))
    return values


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
    wanted = {
        "random": [t, t // 2, 1],
        "sharp": [t - 1, 0, t, 1],
        "extreme": [t, 1, 0] if n > 1 else [0],
        "special": [(t + 1) // 2, t - 1, 0],
    }[fill]
    lens = rng.permutation(np.append(wanted, rng.integers(min(1, t), t + 1, n))[:n])
    if n and fill != "sharp":  # the first row and the last each get their turn to be the longest
        lens = np.roll(lens, (0 if fill == "extreme" else -1) - lens.argmax())
    return convert(np.clip(lens, min(t, fill == "random"), t), "s32")


def changing_inputs(problem: Lstm, fill: str, rng: Generator) -> Arrays:
    p, specs, inputs = problem, problem.inputs, {}
    sizes = {"src": 1.0, "h0": 0.5 * output_size(p), "c0": min(0.8, 2 * p.cell_clip or 1), "gates": 1.2 * gain(p)}
    for name in (name for name in sizes if name in specs):
        dims, type, size = specs[name].dims, specs[name].type, sizes[name]
        if fill == "sharp" and name in ("src", "h0"):
            inputs[name] = spiky(rng, dims, type, size)
        else:
            inputs[name] = signed(rng, dims, type, 0.2 * size, 1.6 * size)
    if p.part == "elt":
        scale(inputs["gates"][:, p.gates.index("z")], cell_size(p))
    if "lens" in specs:
        inputs["lens"] = lengths(p, fill, rng)
    if fill == "extreme":
        saturate(p, inputs)
    if fill == "special" and "src" in inputs:
        unsettle(p, inputs)
    return inputs


def scale(values: Array, factors: Array | float) -> None:
    values[...] = values.astype(np.float32) * np.float32(factors)


def saturate(problem: Lstm, inputs: Arrays) -> None:
    """Gates far into saturation, where a ratio of exponentials overflows, and cells beyond any clip."""
    tame = problem.has_bounded_state
    strong, mild = (200, 5) if tame else (max(2, min(8, 2 * problem.clip)), 1.5)
    for name in inputs.keys() & {"src", "gates"}:
        turns = np.add.outer(np.arange(problem.t), np.arange(problem.mb)) % 3
        factors = np.array([strong, mild, 1])[turns, None]
        scale(inputs[name], factors if name == "src" else factors[0, :, None])
    if "src" in inputs and tame and max(problem.clip, problem.cell_clip) >= 1:  # gates that stay open fill a cell
        inputs["src"][:, :1] = inputs["src"][:1, :1]
    if "c0" in inputs:
        scale(inputs["c0"][..., ::2], max(64 if tame else 2, min(4 * problem.cell_clip, 64)))


def unsettle(problem: Lstm, inputs: Arrays) -> None:
    """A strong start, which the cells that hold keep to the end; and in the last row, a faint one for the norm."""
    src, lens = inputs["src"], inputs.get("lens", np.full(problem.mb, problem.t))
    times, strong = np.arange(problem.t)[:, None], problem.has_bounded_state and problem.t > 2
    starts = (times == 0) * (problem.dir != "rev") | (times == lens - 1) * (problem.dir != "fwd")
    by_row = np.full(problem.mb, 8.0 if strong else 1.0)
    if "ln" in problem.with_:
        by_row[-1:] = FAINT
    for name in inputs.keys() & {"src", "h0", "c0"} if is_pair(problem) else ():
        alternate_signs(inputs[name], 1)
    if "h0" in inputs:
        scale(inputs["h0"], by_row[:, None])
    if "c0" in inputs:
        scale(inputs["c0"], np.minimum(by_row, 1)[:, None])
    if has_twins(problem):
        src[..., TWINS] = min(32 * math.sqrt(problem.slc), 4096) * np.array([1, -1])
    scale(src, np.where(starts, by_row, 1)[..., None])
    src[times >= lens] = np.nan  # nothing may read past a row's length


def ending_loudly(problem: Lstm, inputs: Arrays) -> Arrays:
    """Gates that may not saturate earlier do so in the last step, from where nothing can grow."""
    src = inputs["src"].copy()
    scale(src[0 if problem.dir == "rev" else -1], 200)
    return inputs | {"src": src}


def has_one_last_step(problem: Lstm) -> bool:
    single = problem.l == problem.chain == problem.directions == 1 and "lens" not in problem.inputs
    return single and "src" in problem.inputs and problem.t > 0


def generate(problem: Lstm, fill: str, seeds: Seeds) -> Iterator[Arrays]:
    rng = seeds.fresh(fill)
    if fill == "special":
        yield changing_inputs(problem, fill, rng) | all_weights(problem, rng, special=True)
        return
    inputs = changing_inputs(problem, fill, rng) | seeds.fixed(partial(all_weights, problem))
    yield inputs
    if fill == "sharp" and not problem.has_bounded_state and has_one_last_step(problem):
        yield ending_loudly(problem, inputs)
