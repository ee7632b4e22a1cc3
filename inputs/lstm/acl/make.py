"""Writes the files of the batch acl beside this script: one valid LSTM step, and eight with one wrong array each."""

from pathlib import Path

import numpy as np

SHAPES = {
    "src": (1, 2, 8),
    "w0": (1, 4, 16, 8),
    "r0": (1, 4, 16, 16),
    "b0": (1, 4, 16),
    "peep0": (1, 3, 16),
    "proj0": (1, 16, 16),
    "projb0": (1, 16),
    "h0": (1, 1, 2, 16),
    "c0": (1, 1, 2, 16),
}
FAULTS = {
    "src-type": {"src": np.zeros(SHAPES["src"], np.uint8)},
    "src-shape": {"src": np.zeros((1, 2, 13, 27), np.float32)},
    "weights-shape": {"w0": np.zeros((1, 4, 2, 11, 27), np.float32)},
    "recurrent-shape": {"r0": np.zeros((1, 4, 2, 11, 25), np.float32)},
    "bias-shape": {"b0": np.zeros((1, 4, 30), np.float32)},
    "cell-shape": {"c0": np.zeros((1, 1, 11), np.float32)},
    "output-shape": {"dst": np.zeros((1, 2, 1, 11), np.float32)},
    "scratch-shape": {"scratch": np.zeros((2, 12), np.float32)},
}

if __name__ == "__main__":
    random = np.random.default_rng(0)
    valid = {name: (random.integers(-16, 17, shape) / 32).astype(np.float32) for name, shape in SHAPES.items()}
    for name, fault in {"valid": {}, **FAULTS}.items():
        np.savez_compressed(Path(__file__).with_name(f"{name}.npz"), **valid | fault)
