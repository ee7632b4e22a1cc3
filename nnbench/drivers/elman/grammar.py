"""Text and files become problems of an Elman network."""

from nnbench.drivers.elman.problem import Elman
from nnbench.drivers.options import Values
from nnbench.drivers.recurrent.grammar import Grammar

CONVENTIONS: dict[str, Values] = {
    "onnx": {"empty_state": "zero"},
    "torch": {},
    "keras": {},
    "onednn": {"stack": "split"},
}
GRAMMAR = Grammar(Elman, CONVENTIONS)
DRIVERS = (
    GRAMMAR.driver(
        summary="An Elman network, the plain RNN of ONNX, PyTorch, Keras and oneDNN.",
        examples=("--elman --act=tanh,relu --dir=bi l2t10mb4slc24sic32",),
        own_sizes="dhc cells (sic), ",
    ),
)
