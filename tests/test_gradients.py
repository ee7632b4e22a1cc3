"""The reference's gradients against finite differences. test_references_torch.py has them against autograd."""

import numpy as np
import pytest

from nnbench.drivers.faults import normal_inputs, reference
from nnbench.drivers.recurrent.activations import PARAMETERS
from nnbench.script.expand import parse_jobs

STEP = 1e-6
ACTIVATIONS = ",".join(f"{name}:0.5:0.25" if None in given else name for name, given in PARAMETERS.items())


def problems(*texts):
    found = [job.problem for text in texts for job in parse_jobs(text.split())]
    return pytest.mark.parametrize("problem", found, ids=str)


@problems(
    "--lstm --prop=TRAIN --dir=fwd,rev,bi,bisum --stack=concat,split --with=bias+h0+c0+lens l2t4mb3slc3sic2",
    "--lstm --prop=TRAIN --with=bias+h0+c0+peep+proj+projb+ln --couple=none,cifg,onnx,cldnn l2t3mb2slc4sic3dhc5dic3",
    "--lstm --prop=TRAIN --clip=0.5 --clip-gates=ifzo,ifz --cell-clip=0.3 --proj-clip=0.1 --gates=ozfi"
    " --with=bias+c0+proj t4mb2sic5",
    "--lstm --prop=TRAIN --dir=bi --with=h0+lens --rev-out=step --empty-state=zero --out=dst,hn,cn l2t4mb4sic3",
    "--lstm --prop=TRAIN t1mb2sic3dhc4 t70mb4sic2 t3mb1sic1",
    "--gru --prop=TRAIN --lbr=true,false --gates=urn,run --dir=bi --with=none,bias+h0+attention+lens l2t4mb3slc2sic3",
    f"--elman --prop=TRAIN --clip=0,1.5 --act={ACTIVATIONS} t3mb3sic5",
)
def test_each_gradient_is_the_finite_difference_of_the_forward_pass(problem):
    rng = np.random.default_rng(0)
    inputs = normal_inputs(problem, rng, 0.7)
    if "lens" in inputs:
        inputs["lens"] = np.resize([problem.t - 1, 0, problem.t, 1], problem.mb)
    gradients = reference(problem, inputs)

    def loss(name, change):
        outputs = reference(problem.inference, inputs | {name: inputs[name] + change})
        return sum(np.vdot(values, inputs[f"diff_{output}"]) for output, values in outputs.items())

    for name in problem.inference.inputs.keys() - {"lens"}:
        direction = np.random.default_rng(1).standard_normal(inputs[name].shape)
        difference = (loss(name, STEP * direction) - loss(name, -STEP * direction)) / (2 * STEP)
        assert np.vdot(gradients[f"diff_{name}"], direction) == pytest.approx(difference, rel=1e-6, abs=1e-7), name
