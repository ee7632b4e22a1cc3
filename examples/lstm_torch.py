"""torch.nn.LSTM on the problem's weights. It is only the forward pass, so autograd gives the gradients."""

import torch

import nnbench


@nnbench.kernel(arrays="torch", supports={"l": 1, "prop": "any", "grads": "any"})
def lstm(problem, src, w0, r0, b0, h0, c0):
    weights = {
        "weight_ih_l0": w0[0].flatten(0, 1),
        "weight_hh_l0": r0[0].flatten(0, 1),
        "bias_ih_l0": b0.flatten(),
        "bias_hh_l0": torch.zeros_like(b0).flatten(),
    }
    module = torch.nn.LSTM(problem.slc, problem.dhc, device="meta")
    dst, (hn, cn) = torch.func.functional_call(module, weights, (src, (h0[0], c0[0])))
    return {"dst": dst, "hn": hn, "cn": cn}
