"""One layer of a GRU in NumPy, with the reset gate on either side of the product."""

import numpy as np

import nnbench


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@nnbench.kernel(supports={"l": 1, "lbr": "any"})
def gru(problem, src, w0, r0, b0, h0, dst):
    h = h0[0, 0]
    r_u, r_r, r_n = r0[0].mT
    for step in range(problem.t):
        x_u, x_r, x_n = src[step] @ w0[0].mT + b0[0, :3, None]
        update = sigmoid(x_u + h @ r_u)
        reset = sigmoid(x_r + h @ r_r)
        from_state = reset * (h @ r_n + b0[0, 3]) if problem.lbr else (reset * h) @ r_n
        h = update * h + (1 - update) * np.tanh(x_n + from_state)
        dst[step, :, 0] = h
    return {"hn": h}
