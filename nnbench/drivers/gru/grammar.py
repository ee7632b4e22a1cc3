"""Text and files become GRU problems."""

from nnbench.drivers.base import Headers, loaded_dims
from nnbench.drivers.gru.problem import Gru
from nnbench.drivers.options import Values
from nnbench.drivers.recurrent.grammar import Grammar

CONVENTIONS: dict[str, Values] = {
    "onnx": {"lbr": False, "empty_state": "zero"},
    "torch": {"gates": "run"},
    "keras": {},
    "onednn": {"lbr": False, "stack": "split"},
}


class GruGrammar(Grammar[Gru]):
    def infer(self, values: Values, headers: Headers) -> Gru:
        """The rows of the bias tell the variant, whatever a framework's default is."""
        found = {"lbr": loaded_dims(headers, "b0", 3)[1] > len(Gru.gate_names)} if "b0" in headers else {}
        return super().infer({**found, **values}, headers)


GRAMMAR = GruGrammar(Gru, CONVENTIONS)
DRIVERS = (
    GRAMMAR.driver(
        summary="The GRU, with the reset gate before or after the product, and with attention.",
        examples=(
            "--gru --like=torch --dir=bi --dt=f16 l2t10mb4slc24sic32",
            "--gru --lbr=true,false --with=bias+h0+attention t5mb2sic16",
        ),
    ),
)
