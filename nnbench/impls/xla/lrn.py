"""LRN, both passes, as one fused formula."""

from functools import partial

from nnbench.impls._peers.formulas import lrn_formula
from nnbench.impls.xla.call import fused_call

lrn = partial(fused_call, lrn_formula)
