"""A reduction with its conversions, as one fused formula."""

from functools import partial

from nnbench.impls._peers.formulas import contract_formula
from nnbench.impls.xla.call import fused_call

contract = partial(fused_call, contract_formula)
