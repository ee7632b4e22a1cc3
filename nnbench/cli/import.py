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


def parse_size(text: str) -> tuple[str, int]:
    if found := re.fullmatch("(.+)=([0-9]{1,18})", text):
        return found[1], int(found[2])
    raise UsageError(f"--dim={one_line(text)}: expected --dim=NAME=SIZE, such as --dim=batch=8")


def read_layers(source: Path, sizes: dict[str, int], weights: Path | None) -> list[Layer]:
    if source.suffix.lower() != ".onnx":
        if sizes or weights:
            raise UsageError("--dim and --weights are for a model, whose name ends in .onnx")
        return import_log(source)
    if not find_spec("onnx"):
        raise UsageError("reading a model needs onnx; install it with: pip install 'nnbench[onnx]'")
    from nnbench.importers.onnx_model import import_model

    return import_model(source, sizes, weights)


@click.command(help=SUBCOMMANDS["import"] + " SOURCE is MODEL.onnx, or output that holds ONEDNN_VERBOSE lines.")
@click.argument("source", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--dim", multiple=True, metavar="NAME=SIZE", help="Fixes a symbolic size of the model. Repeatable.")
@single_option(
    "--weights",
    type=user_path,
    metavar="DIR",
    help="Saves the real weights of each LSTM there as a .npz file, which the batch loads.",
)
def command(source: Path, dim: tuple[str, ...], weights: Path | None) -> int:
    sizes: dict[str, int] = {}
    for name, size in map(parse_size, dim):
        if sizes.setdefault(name, size) != size:
            raise UsageError(f"--dim={one_line(name)} is given two sizes, {sizes[name]} and {size}")
    layers = read_layers(source, sizes, weights)
    click.echo("\n".join(batch_lines(source.name, layers)).encode())  # a batch file is UTF-8 in any locale
    if not layers:
        warn(f"{source} holds no LSTM, LRN, concat or reduction")
    elif left := sum(layer.count for layer in layers if layer.problem is None):
        warn(f"{left} of {sum(layer.count for layer in layers)} layers were not translated; the comments say why")
    return 0
