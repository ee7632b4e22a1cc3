"""Text and files become LSTM problems."""

from typing import Any

from nnbench.drivers.base import Headers, loaded_dims, loaded_type
from nnbench.drivers.lstm.problem import Lstm
from nnbench.drivers.options import Values
from nnbench.drivers.recurrent.grammar import Grammar
from nnbench.tensors.types import USUAL_FLOATS

CONVENTIONS: dict[str, Values] = {
    "onnx": {"gates": "iofz", "empty_state": "zero"},
    "torch": {},
    "keras": {},
    "onednn": {"stack": "split"},
    "tflite": {},
    "acl": {},
    "cldnn": {"gates": "iofz", "stack": "split", "rev_out": "step", "clip_gates": "ifz"},
}


class LstmGrammar(Grammar[Lstm]):
    def infer(self, values: Values, headers: Headers) -> Lstm:
        found: dict[str, Any] = {}
        if "gates" in headers:
            found["part"] = "gemm" if "src" in headers else "elt"
        if "scratch" in headers:
            found["out"] = (*Lstm.out, "scratch")
        if values.get("part", found.get("part")) != "elt":
            return super().infer({**found, **values}, headers)
        mb, _, dhc = loaded_dims(headers, "gates", 3)
        found["with_"] = self.members_in(headers)
        found["dt"] = values.get("dt") or loaded_type(headers, "gates", USUAL_FLOATS)
        return self.build({**found, **values}, {"mb": mb, "sic": dhc, "slc": dhc, "dhc": dhc, "dic": dhc})

    def default_shapes(self, values: Values) -> tuple[str, ...]:
        if values.get("part", "full") != "full":
            return "l1t1mb3sic19slc13", "l1t1mb1sic256"
        return super().default_shapes(values)


GRAMMAR = LstmGrammar(Lstm, CONVENTIONS)
DRIVERS = (
    GRAMMAR.driver(
        summary="The LSTM, with the options of clDNN, Arm, ONNX, PyTorch, TFLite and oneDNN.",
        examples=(
            "--lstm --dir=bi --dt=f16 l2t10mb4slc24sic32",
            "--lstm --with=bias+peep+proj --couple=cifg --cell-clip=3 t5mb2sic16dhc40dic16",
        ),
        own_sizes="dhc cells (sic), dic output width (dhc), ",
    ),
)
