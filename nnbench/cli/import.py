"""nnbench import"""

import re
from importlib.util import find_spec
from pathlib import Path

import click

from nnbench.cli import SUBCOMMANDS, warn
from nnbench.cli.options import single_option
from nnbench.errors import UsageError
from nnbench.importers.batch import Layer, batch_lines, one_line
from nnbench.importers.onednn_log import import_log
from nnbench.paths import user_path

MADE_UP = "made-up"  # the value of --run without a file
PYTORCH_SUFFIXES = (".pt", ".pth", ".pt2", ".ckpt", ".pkl")


def parse_size(text: str) -> tuple[str, int]:
    if found := re.fullmatch("(.+)=([0-9]{1,18})", text):
        return found[1], int(found[2])
    raise UsageError(f"--dim={one_line(text)}: expected --dim=NAME=SIZE, such as --dim=batch=8")


def read_layers(source: Path, sizes: dict[str, int], weights: Path | None, run: str | None) -> list[Layer]:
    if source.suffix.lower() in PYTORCH_SUFFIXES:
        raise UsageError(f"{source} is not read, since loading it could run code; use nnbench.trace(model, *inputs)")
    if source.suffix.lower() != ".onnx":
        if sizes or weights or run is not None:
            raise UsageError("--dim, --run and --weights are for a model, whose name ends in .onnx")
        return import_log(source)
    for package in ("onnx",) if run is None else ("onnx", "onnxruntime"):
        if not find_spec(package):
            raise UsageError(f"this needs {package}; install it with: pip install 'nnbench[onnx]'")
    from nnbench.importers.onnx_inputs import read_inputs
    from nnbench.importers.onnx_model import import_model

    if run is None:
        return import_model(source, sizes, weights)
    return import_model(source, sizes, weights, {} if run == MADE_UP else read_inputs(user_path(run)))


class ImportCommand(click.Command):
    def parse_args(self, context: click.Context, words: list[str]) -> list[str]:
        """In `--run model.onnx`, click would take the model for the option's value."""
        for position, word in enumerate(words[:-1]):
            if word == "--run" and words[position + 1].lower().endswith(".onnx"):
                words[position] = f"--run={MADE_UP}"
        return super().parse_args(context, words)


@click.command(
    cls=ImportCommand, help=SUBCOMMANDS["import"] + " SOURCE is MODEL.onnx, or output that holds ONEDNN_VERBOSE lines."
)
@click.argument("source", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--dim", multiple=True, metavar="NAME=SIZE", help="Fixes a symbolic size of the model. Repeatable.")
@single_option(
    "--run",
    is_flag=False,
    flag_value=MADE_UP,
    metavar="[INPUTS.npz]",
    help="Runs the model in ONNX Runtime, to learn the shapes that depend on data. Missing inputs are made up.",
)
@single_option(
    "--weights",
    type=user_path,
    metavar="DIR",
    help="Saves the real weights of each recurrent layer there as a new .npz file, which the batch loads.",
)
def command(source: Path, dim: tuple[str, ...], run: str | None, weights: Path | None) -> int:
    sizes: dict[str, int] = {}
    for name, size in map(parse_size, dim):
        if sizes.setdefault(name, size) != size:
            raise UsageError(f"--dim={one_line(name)} is given two sizes, {sizes[name]} and {size}")
    if run == "":
        raise UsageError("--run=: expected INPUTS.npz; --run alone makes the inputs up")
    if weights and not str(weights).isprintable():
        raise UsageError(f"--weights={one_line(str(weights))}: a batch file cannot hold that name")
    layers = read_layers(source, sizes, weights, run)
    heading = f"Imported from {source.name}"
    if run:
        heading += f", run on {'made-up inputs' if run == MADE_UP else Path(run).name}"
    click.echo("\n".join(batch_lines(heading, layers)).encode())  # a batch file is UTF-8 in any locale
    total = sum(layer.count for layer in layers if not layer.is_constant)
    left = sum(layer.count for layer in layers if layer.problem is None and not layer.is_constant)
    if not total:
        warn(f"{source} holds no LSTM, GRU, RNN, LRN, concat or reduction")
    elif left:
        warn(f"{left} of {total} layers were not translated; the comments say why")
    return 0
