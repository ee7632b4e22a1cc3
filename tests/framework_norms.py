"""PyTorch's and JAX's softmax and layer norm as plug-ins. Each works in the problem's own type."""

import numpy as np


def plug_in(compute):
    def prepare(problem, tensors):
        def run():
            tensors["dst"].write(compute(problem, *(tensors[name].read() for name in problem.inputs)))

        return run

    return prepare


def to_torch(problem, array):
    import torch

    types = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
    return torch.from_numpy(array.astype(np.float32)).to(types[problem.dt])


def torch_softmax(problem, src):
    return to_torch(problem, src).softmax(problem.axis).float().numpy()


def torch_layer_norm(problem, *inputs):
    import torch

    src, *affine = (to_torch(problem, array) for array in inputs)
    return torch.nn.functional.layer_norm(src, problem.dims[-1:], *affine, eps=problem.eps).float().numpy()


def jax_softmax(problem, src):
    import jax

    return np.asarray(jax.nn.softmax(jax.numpy.asarray(src), problem.axis))


def jitted_jax_softmax(problem, src):
    import jax

    return np.asarray(jax.jit(jax.nn.softmax, static_argnums=1)(src, problem.axis))


def jax_layer_norm(problem, *inputs):
    """JAX has only the normalisation itself. As its libraries of layers do, this takes that in f32."""
    import jax

    src, *affine = (jax.numpy.asarray(array, np.float32) for array in inputs)
    y = jax.nn.standardize(src, epsilon=problem.eps, algorithm="stable")
    return np.asarray(y * affine[0] + affine[1] if affine else y)
