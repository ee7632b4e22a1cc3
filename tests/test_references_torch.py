"""The references against PyTorch, both in float64."""

import numpy as np
import pytest

from nnbench.drivers.faults import reference
from nnbench.ref.concat import concat
from nnbench.ref.contract import contract
from nnbench.ref.elman import elman
from nnbench.ref.gru import gru
from nnbench.ref.lrn import lrn
from nnbench.ref.lstm import lstm
from nnbench.script.expand import parse_jobs

torch = pytest.importorskip("torch")


def problems(text):
    return pytest.mark.parametrize("problem", [job.problem for job in parse_jobs(text.split())], ids=str)


def random_inputs(problem):
    random = np.random.default_rng(0)
    arrays = {name: random.uniform(-1, 1, spec.dims) for name, spec in problem.inputs.items()}
    if "lens" in arrays:
        arrays["lens"] = random.permutation(np.linspace(1, problem.t, problem.mb).astype(int))
    return arrays, {name: torch.from_numpy(array) for name, array in arrays.items()}


def assert_same(got, want):
    np.testing.assert_allclose(got, want.detach().numpy().reshape(got.shape), rtol=1e-11, atol=1e-13)


def parameter_values(name, parameter, tensors):
    """Of a recurrent module. Its second bias is 0, but for the rows that a GRU's reset gate multiplies."""
    kind, _, place = name.partition("_l")
    ours = {"weight_ih": "w", "weight_hh": "r", "bias_ih": "b", "bias_hh": "b", "weight_hr": "proj"}
    values = torch.zeros(parameter.numel(), dtype=torch.float64)
    source = tensors.get(f"{ours[kind]}{place[0]}")
    if source is not None:
        gates, rest = source[int(place.endswith("reverse"))].flatten().tensor_split([len(values)])
        if kind == "bias_hh":
            values[len(values) - len(rest) :] = rest
        else:
            values = gates
    return values.reshape(parameter.shape)


def module_of(p):
    options = {"bidirectional": p.directions == 2, "dtype": torch.float64}
    if p.driver == "lstm":
        return torch.nn.LSTM(p.slc, p.dhc, p.l, proj_size=p.dic * ("proj" in p.with_), **options)
    if p.driver == "gru":
        return torch.nn.GRU(p.slc, p.dhc, p.l, **options)
    return torch.nn.RNN(p.slc, p.dhc, p.l, p.act[0].name, **options)


def run_module(module, tensors, state):
    if "lens" not in tensors:
        return module(tensors["src"], state)
    packed = torch.nn.utils.rnn.pack_padded_sequence(tensors["src"], tensors["lens"], enforce_sorted=False)
    packed, final = module(packed, state)
    return torch.nn.utils.rnn.pad_packed_sequence(packed, total_length=len(tensors["src"]))[0], final


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@problems(
    "--lstm --like=torch --dir=fwd,bi --with=none,bias+h0+c0,bias+h0+c0+lens l1t1mb1sic3 l3t6mb4slc5sic7"
    " --with=bias+h0+c0+proj,proj+lens l2t5mb3slc4sic3dhc6dic3"
)
def test_lstm(problem):
    p, (arrays, tensors) = problem, random_inputs(problem)
    module = module_of(p)
    for name, parameter in module.named_parameters():
        parameter.data = parameter_values(name, parameter, tensors)
    state = (tensors["h0"].flatten(0, 1), tensors["c0"].flatten(0, 1)) if "h0" in tensors else None
    dst, (hn, cn) = run_module(module, tensors, state)
    results = lstm(p, arrays)
    for name, want in {"dst": dst, "hn": hn, "cn": cn}.items():
        assert_same(results[name], want)


@problems(
    "--gru --like=torch --dir=fwd,bi --with=none,bias+h0,bias+h0+lens l1t1mb1sic3 l3t6mb4slc5sic7"
    " --elman --like=torch --dir=fwd,bi --act=tanh,relu --with=none,bias+h0+lens l3t6mb4slc5sic7"
)
def test_gru_and_elman(problem):
    p, (arrays, tensors) = problem, random_inputs(problem)
    module = module_of(p)
    for name, parameter in module.named_parameters():
        parameter.data = parameter_values(name, parameter, tensors)
    dst, hn = run_module(module, tensors, tensors["h0"].flatten(0, 1) if "h0" in tensors else None)
    results = (gru if p.driver == "gru" else elman)(p, arrays)
    assert_same(results["dst"], dst)
    assert_same(results["hn"], hn)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@problems(
    "--lstm --prop=BWD_DW --like=torch --dir=fwd,bi --with=bias+h0+c0,bias+h0+c0+lens l3t6mb4slc5sic7"
    " --with=bias+h0+c0+proj l2t5mb3slc4sic3dhc6dic3"
    " --gru --prop=BWD_DW --like=torch --dir=bi --with=bias+h0,bias+h0+lens l3t6mb4slc5sic7"
    " --elman --prop=BWD_DW --like=torch --dir=bi --act=tanh,relu --with=bias+h0+lens l3t6mb4slc5sic7"
)
def test_gradients(problem):
    p, (arrays, tensors) = problem, random_inputs(problem)
    inputs = {name: tensors[name].requires_grad_() for name in p.inference.inputs if name != "lens"}
    module = module_of(p)
    parameters = {name: parameter_values(name, parameter, tensors) for name, parameter in module.named_parameters()}
    states = tuple(tensors[name].flatten(0, 1) for name in p.states)

    def with_our_weights(*arguments):
        return torch.func.functional_call(module, parameters, arguments)

    dst, finals = run_module(with_our_weights, tensors, states if p.driver == "lstm" else states[0])
    outputs = [dst, *finals] if p.driver == "lstm" else [dst, finals]
    given = [tensors[f"diff_{name}"].reshape(output.shape) for name, output in zip(p.out, outputs, strict=True)]
    results = reference(p, arrays)
    for name, want in zip(inputs, torch.autograd.grad(outputs, list(inputs.values()), given), strict=True):
        assert_same(results[f"diff_{name}"], want)


@problems(
    "--lrn --like=torch --dir=FWD_D,BWD_D"
    " ic7iw3alpha1 ic9ih3iw4ls4alpha2beta0.6k1.5 ic3id2ih3iw4ls7alpha3 ic5ih2ls2alpha1beta1"
    " --alg=within ic2ih6iw7ls3alpha2 ic2ih6iw5ls4alpha1k2"
)
def test_lrn(problem):
    p, (arrays, tensors) = problem, random_inputs(problem)
    src, functional = tensors["src"].requires_grad_(), torch.nn.functional
    if p.alg == "across":
        dst = functional.local_response_norm(src, p.ls, p.alpha, p.beta, p.k)
    else:
        squares = functional.pad(src * src, (p.ls // 2, (p.ls - 1) // 2) * 2)
        dst = src / (p.k + p.alpha * functional.avg_pool2d(squares, p.ls, stride=1)) ** p.beta
    [got] = lrn(p, arrays).values()
    assert_same(got, torch.autograd.grad(dst, src, tensors["diff_dst"])[0] if p.backward else dst)


@problems("--concat --axis=0 3:0:4 --axis=1 2x3x4:2x1x4:2x5x4 --axis=-1 2x3x1:2x3x4")
def test_concat(problem):
    arrays, tensors = random_inputs(problem)
    assert_same(concat(problem, arrays)["dst"], torch.cat(list(tensors.values()), problem.axis))


@problems("--contract --alg=sum,prod,max,min,mean,all,any,l1,l2,norm_lp_sum --p=1.5 --axes=1,0+2 2x3x4")
def test_contract(problem):
    arrays, tensors = random_inputs(problem)
    src, axes = tensors["src"], problem.axes
    if problem.alg in ("all", "any"):
        src.relu_()  # the array shares its memory
    if order := {"l1": 1, "l2": 2, "norm_lp_sum": 1.5}.get(problem.alg):
        want = torch.linalg.vector_norm(src, order, axes)
    else:
        want = src
        for axis in axes:
            want = getattr(torch, {"max": "amax", "min": "amin"}.get(problem.alg, problem.alg))(want, axis, True)
    assert_same(contract(problem, arrays)["dst"], want.double())
