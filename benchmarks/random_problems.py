"""Prints a batch of random problems that are like those of real networks, but irregular.

The fuzzer's problems favour edges and rare options. These have only options that a peer can run, and sizes from a few
thousand elements to well beyond the caches.
"""

import argparse
import math
import sys
from random import Random
from typing import NamedTuple


class Sizes(NamedTuple):
    """Each is the least and the most."""

    elements: tuple[int, int]  # of a problem's largest tensor
    cells: tuple[int, int]
    batch: tuple[int, int]  # of an LSTM
    products: tuple[float, float]  # an LSTM's multiplications


SIZES = {
    "cpu": Sizes(elements=(10_000, 8_000_000), cells=(32, 1024), batch=(1, 64), products=(1e6, 1e9)),
    "gpu": Sizes(elements=(100_000, 60_000_000), cells=(64, 2048), batch=(1, 256), products=(1e7, 3e10)),
}
USUAL_FLOATS = ("f32", "f32", "f16", "bf16")
IMAGE_TAGS = ("nchw", "nchw", "nhwc", "nhwc", "nChw8c", "nChw16c")


def size(rng, least, most):
    """Even on a log scale. Half of the sizes are round, as designers choose them."""
    drawn = round(math.exp(rng.uniform(math.log(least), math.log(most))))
    multiple = rng.choice((1, 1, 8, 32))
    return drawn // multiple * multiple or drawn


def fitting(rng, bounds, draw):
    """Call `draw` until the work that it returns is near a random one within the bounds."""
    wanted = size(rng, *bounds)
    while True:
        work, result = draw()
        if wanted / 2 <= work <= wanted:
            return result


def image_sides(rng):
    height = size(rng, 5, 160)
    return height, rng.choice((height, size(rng, 5, 160)))


def shape(dims):
    return "x".join(map(str, dims))


def lstm(rng, sizes):
    direction = rng.choice(("fwd", "fwd", "bi"))
    inputs = rng.choice(("bias+h0+c0",) * 4 + ("bias", "bias+lens", "bias+h0+c0+proj"))

    def draw():
        layers = rng.choice((1, 1, 1, 2, 3))
        steps = size(rng, 2, 300)
        batch = rng.choice((1, size(rng, *sizes.batch), size(rng, *sizes.batch)))
        cells = size(rng, *sizes.cells)
        state = size(rng, cells // 4, cells - 1) if "proj" in inputs else cells
        features = rng.choice((state, size(rng, 16, sizes.cells[1])))
        products = layers * (2 if direction == "bi" else 1) * steps * batch * 4 * cells * (state + features)
        return products, f"l{layers}t{steps}mb{batch}sic{state}slc{features}dhc{cells}dic{state}"

    return f"--dt={rng.choice(USUAL_FLOATS)} --dir={direction} --with={inputs} {fitting(rng, sizes.products, draw)}"


def training(rng, sizes):
    """A random LSTM to train. Half of those with no projection become a GRU or an Elman cell, which have no c."""
    text = lstm(rng, sizes)
    cell = "lstm" if "proj" in text else rng.choice(("lstm", "lstm", "gru", "elman"))
    if cell != "lstm":
        text = text.replace("+c0", "").partition("dhc")[0]
    return f"--{cell} --prop=TRAIN {text}"


def lrn(rng, sizes):
    def draw():
        dims = (size(rng, 1, 256), size(rng, 3, 512), *image_sides(rng))
        return math.prod(dims), "mb{}ic{}ih{}iw{}".format(*dims)

    alg = rng.choice(("across",) * 5 + ("within",))
    window = rng.choice((3, 5) if alg == "within" else (3, 5, 5, 5, 7, 9))
    beta = rng.choice((0.75, 0.75, 0.75, 0.5, 0.6))
    options = f"--dir={rng.choice(('FWD_I', 'BWD_D'))} --dt={rng.choice(USUAL_FLOATS)} --tag={rng.choice(IMAGE_TAGS)}"
    return f"{options} --alg={alg} {fitting(rng, sizes.elements, draw)}ls{window}beta{beta}"


def tensor_dims(rng, rank):
    """Images have four axes. One in three of the others has a short last axis, as points and boxes do."""
    if rank == 4:
        return [size(rng, 1, 256), size(rng, 3, 512), *image_sides(rng)]
    last = size(rng, *rng.choice(((1, 12), (12, 1024), (64, 4096))))
    outer = [size(rng, 8, 4_000_000)] if rank == 2 else [size(rng, 1, 4096), size(rng, 8, 4096)]
    return [*outer, last]


def concat(rng, sizes):
    rank = rng.choice((2, 3, 4, 4, 4))
    count = rng.choice((2, 2, 2, 3, 4, 6))
    axis = rng.choice((1, 1, 1, rank - 1, rng.randrange(rank)))

    def draw():
        dims = tensor_dims(rng, rank)
        widths = [size(rng, max(1, dims[axis] // 4), dims[axis]) for _ in range(count)]
        shapes = [(*dims[:axis], width, *dims[axis + 1 :]) for width in widths]
        return sum(map(math.prod, shapes)), ":".join(map(shape, shapes))

    source_type = rng.choice((*USUAL_FLOATS, "s8", "u8"))
    target_type = rng.choice((source_type,) * 12 + ("f32", "bf16", "s8"))
    tags = [rng.choice(IMAGE_TAGS) if rank == 4 else "abx" for _ in range(count + 1)]
    layouts = rng.choice(("same", "same", "same", "changed", "mixed"))
    source_tags = ":".join(tags[1:]) if layouts == "mixed" and rank == 4 else tags[1]
    target_tag = tags[1] if layouts == "same" else tags[0]
    options = f"--sdt={source_type} --ddt={target_type} --stag={source_tags} --dtag={target_tag} --axis={axis}"
    return f"{options} {fitting(rng, sizes.elements, draw)}"


def contract(rng, sizes):
    rank = rng.choice((2, 3, 4, 4))
    axes = rng.choice({2: ("0", "1", "0+1"), 3: ("0", "1", "2", "0+1", "0+2"), 4: ("1", "2+3", "0+2+3", "1+2+3")}[rank])

    def draw():
        dims = tensor_dims(rng, rank)
        is_reduced = any(dims[int(axis)] > 1 for axis in axes.split("+"))
        return math.prod(dims) * is_reduced, shape(dims)

    alg = rng.choice(("sum", "sum", "sum", "mean", "mean", "max", "max", "min", "l2", "l1", "any"))
    type = rng.choice((*USUAL_FLOATS, "s32", "u8") if alg in ("max", "min", "any") else USUAL_FLOATS)
    tag = rng.choice(IMAGE_TAGS) if rank == 4 else "abx"
    return f"--dt={type} --stag={tag} --alg={alg} --axes={axes} {fitting(rng, sizes.elements, draw)}"


def problems(seed, engine, count):
    for driver in (lstm, lrn, concat, contract):
        for number in range(count // 4):
            rng = Random(f"{seed} {driver.__name__} {number}")
            yield f"--{driver.__name__} {driver(rng, SIZES[engine])}"


def training_problems(seed, engine, count):
    return (training(Random(f"{seed} training {number}"), SIZES[engine]) for number in range(count))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", type=int)
    parser.add_argument("engine", choices=SIZES)
    parser.add_argument("--count", type=int, default=100, help="a quarter of them for each driver (100)")
    parser.add_argument("--training", action="store_true", help="steps of training, in place of all those")
    arguments = parser.parse_args()
    drawn = training_problems if arguments.training else problems
    print(f"# python benchmarks/random_problems.py {' '.join(sys.argv[1:])}\n")
    print(*drawn(arguments.seed, arguments.engine, arguments.count), sep="\n")
