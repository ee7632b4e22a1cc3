"""One layer of a plain LSTM in NumPy. Every option that `supports` does not name is skipped."""

import numpy as np

import nnbench


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@nnbench.kernel(supports={"l": 1})
def lstm(problem, src, w0, r0, b0, h0, c0, dst):
    h = h0[0, 0]
    c = c0[0, 0]
    for step in range(problem.t):
        i, f, z, o = src[step] @ w0[0].mT + h @ r0[0].mT + b0[0, :, None]
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(z)
        h = sigmoid(o) * np.tanh(c)
        dst[step, :, 0] = h
    return {"hn": h, "cn": c}
