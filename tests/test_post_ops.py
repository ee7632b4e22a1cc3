"""Post-ops of a reduction: their spelling, reference, bound and data, and the kernels and peers that run them."""

import re

import numpy as np
import pytest
from helpers import nnbench
from numba_routes import routes, words
from test_opencl import AS_LARGE, GROUPS, assert_all_pass, under_oclgrind

import nnbench as api
from nnbench.audit.plants import audit_job
from nnbench.drivers import primitive_of
from nnbench.drivers.contract.operands import after_post_ops
from nnbench.drivers.contract.post_op_faults import POST_OP_FAULTS
from nnbench.drivers.contract.post_ops import KINDS
from nnbench.errors import UsageError
from nnbench.harness.compare import shares
from nnbench.harness.rounds import generated_inputs
from nnbench.importers.onednn_log import Execution, translate
from nnbench.numerics.exact import Emulated
from nnbench.ref.contract import contract
from nnbench.script.expand import parse_jobs
from nnbench.settings import Settings
from nnbench.tensors.arrays import convert

CONTRACT = primitive_of("contract")
# Each kind, and what PyTorch calls it. y is the result so far, t the operand, and F is torch.nn.functional.
IN_TORCH = {
    "abs": "y.abs()",
    "clip:-1:2.5": "y.clamp(-1, 2.5)",
    "elu:0.5": "F.elu(y, 0.5)",
    "exp": "y.exp()",
    "gelu_erf": "F.gelu(y)",
    "gelu_tanh": "F.gelu(y, approximate='tanh')",
    f"hardsigmoid:{1 / 6}:0.5": "F.hardsigmoid(y)",
    f"hardswish:{1 / 6}:0.5": "F.hardswish(y)",
    "linear:0.1:3": "0.1 * y + 3",
    "log": "y.log()",
    "logistic": "y.sigmoid()",
    "mish": "F.mish(y)",
    "pow:2:3": "2 * y**3",
    "pow:1:-0.5": "y.rsqrt()",
    "relu": "y.relu()",
    "relu:0.1": "F.leaky_relu(y, 0.1)",
    "round": "y.round()",
    "soft_relu:2": "F.softplus(y, 2)",
    "sqrt": "y.sqrt()",
    "square": "y.square()",
    "swish:1": "F.silu(y)",
    "tanh": "y.tanh()",
    "sum:0.5": "y.add(t, alpha=0.5)",
    "add:f32:per_oc": "y + t",
    "sub:s8:1": "y - t",
    "mul:f32:per_tensor:cba": "y * t",
    "div:f32:4": "y / t",
    "min:s32:4": "y.minimum(t)",
    "max:u8:5": "y.maximum(t)",
    **{f"{name}:f32:5": f"y.{name}(t).double()" for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "select:f32.1": "y.where(condition != 0, t)",
}
EVERY_KIND = f"--contract --axes=1 --attr-post-ops={','.join(IN_TORCH)} 5x6x7"
HARD_NUMBERS = np.array([0, -0.0, 1, -1, 0.5, 2.5, -1e-3, 1e-40, 88, -104, 1e20, -3e38, np.inf, -np.inf, np.nan], "f4")


def problem_of(text):
    (job,) = parse_jobs(text.split())
    return job.problem


def with_chain(chain, rest="--axes=1 5x6x7"):
    return problem_of(f"--contract --attr-post-ops={chain} {rest}")


@pytest.mark.parametrize(
    ("typed", "canonical"),
    [
        ("SUM:1:0+eltwise_linear:2.f:0:1+binary_add:f32:0:any", "sum+linear:2+add:f32"),
        ("relu_dst:0:1+clip_v2:0:1e+20+tanh:0.5", "relu+clip:0:1e+20+tanh"),
        ("sum:1:0:s32+mul:s8:per_dim_1+sub:u8:4095:axb", "sum:1:0:s32+mul:s8:per_oc+sub:u8:per_tensor:axb"),
        ("select:f16.per_dim_01.acb:0.cba", "select:f16.3.acb:common.cba"),
    ],
)
def test_a_chain_is_spelt_as_in_benchdnn(typed, canonical):
    problem = with_chain(typed)
    assert f"--attr-post-ops={canonical}" in problem.words()
    assert problem == with_chain(canonical)


@pytest.mark.parametrize(
    ("chain", "cause"),
    [
        ("add", "such as add:f32"),
        ("add:f32:per_row", "expected one of common"),
        ("sum:1:0.5", "whole number"),
        ("linear:1e39", "beyond the range of f32"),
        ("prelu+rleu", "relu"),
        ("+".join(["relu"] * 33), "limit of 32"),
    ],
)
def test_a_misspelt_chain_is_refused_with_its_cause(chain, cause):
    with pytest.raises(UsageError, match=cause):
        with_chain(chain)


@pytest.mark.parametrize(
    ("text", "status", "cause"),
    [
        ("--contract --attr-post-ops=clip:1:0 3", "INVALID_ARGUMENTS", "alpha <= beta"),
        ("--contract --attr-post-ops=sum:1:0:s8 3", "INVALID_ARGUMENTS", "another size"),
        ("--contract --attr-post-ops=add:f32:0:abc 3", "INVALID_ARGUMENTS", "3 axes"),
        ("--contract --attr-post-ops=prelu 3", "SKIPPED", "prelu"),
        ("--lrn --attr-post-ops=relu ic3", "SKIPPED", "post-ops outside contract"),
    ],
)
def test_what_cannot_run_is_settled_by_name(text, status, cause):
    (job,) = parse_jobs(text.split())
    assert job.settled[0] == status and cause in job.settled[1]


def test_rnn_drops_post_ops_as_benchdnn_does():
    assert problem_of("--rnn --attr-post-ops=relu l1t1sic4") == problem_of("--rnn l1t1sic4")


def test_operands_follow_the_axes_of_dst():
    problem = with_chain("sum+add:s8:per_oc+select:f16.per_tensor", "--axes=2 --keepdims=false 3x4x5")
    shapes = {name: (spec.type, spec.dims) for name, spec in problem.inputs.items()}
    assert shapes == {
        "src": ("f32", (3, 4, 5)),
        "operand1": ("s8", (1, 3, 1)),
        "operand2": ("f16", (1, 3, 4)),
        "condition2": ("s8", (1, 3, 4)),
        "old_dst": ("f32", (1, 3, 4)),
    }


def test_the_tests_have_every_kind():
    assert {chain.partition(":")[0] for chain in IN_TORCH} == set(KINDS)


@pytest.mark.parametrize("chain", IN_TORCH)
def test_the_reference_agrees_with_pytorch_in_float64(chain):
    torch = pytest.importorskip("torch")
    problem = with_chain(chain)
    random = np.random.default_rng(0)
    # Halves make ties for round and for the comparisons.
    arrays = {name: random.integers(-3, 4, spec.dims) / 2 for name, spec in problem.inputs.items()}
    src, *operands = map(torch.from_numpy, arrays.values())
    names = {
        "y": src.sum(1, keepdim=True),
        "F": torch.nn.functional,
        **dict(zip(("t", "condition"), operands, strict=False)),
    }
    with np.errstate(all="ignore"):
        got = contract(problem, arrays)["dst"]
    np.testing.assert_allclose(got, eval(IN_TORCH[chain], names).numpy(), rtol=1e-12, atol=1e-14)


def test_sum_reads_the_bits_of_dst_as_its_own_type():
    problem = with_chain("sum:2:3:s8", "--dt=u8 --axes=1 2x1")
    inputs = {"src": np.array([[10], [20]], np.uint8), "old_dst": np.array([[255], [7]], np.uint8)}
    assert contract(problem, inputs)["dst"].tolist() == [[10 + 2 * (-1 - 3)], [20 + 2 * (7 - 3)]]


def test_onednn_agrees_with_the_reference():
    try:
        records = api.run(f"--fill=random,sharp {EVERY_KIND}", "onednn")
    except UsageError as absent:
        pytest.skip(str(absent))
    assert [record.repro for record in records if record.status != "PASSED"] == []


@np.errstate(all="ignore")
def test_any_chain_in_f32_stays_within_its_bound_on_hard_numbers():
    random = np.random.default_rng(0)
    for _ in range(150):
        problem = with_chain("+".join(random.choice(list(IN_TORCH), 3)), "--axes=1 9x2x9")
        inputs = {name: random.choice(HARD_NUMBERS, spec.dims) for name, spec in problem.inputs.items()}
        inputs = {name: convert(x, problem.inputs[name].type) for name, x in inputs.items()}
        expected = CONTRACT.expected(problem, inputs, loaded=True)["dst"]
        got = after_post_ops(problem, inputs["src"].sum(1, keepdims=True), inputs, Emulated())
        assert shares(got, expected, "f32").max() <= 1, problem
        assert np.isfinite(expected.bound).all(), problem


@np.errstate(all="ignore")
@pytest.mark.parametrize(
    ("chain", "row", "right", "wrong"),
    [
        # In f32, this sum is 0 or 2^-24, and another order may be a few such units off.
        ("log", [1, 2**-24, -1], [np.nan, -np.inf, -16.6], [0, np.inf]),
        ("sqrt+tanh", [1, 2**-24, -1], [np.nan, 0, 2**-12], [0.01, np.inf]),
        ("round", [2.5, 2**-24, 0], [2, 3], [1, 4, np.nan]),
        # These sums are exact, so a tie has one answer.
        ("round", [1, 1.5, 0], [2], [3]),
        ("linear:0.25+round", [4, 6, 0], [2], [3]),
        ("relu", [-np.inf, 0, 0], [0, np.nan], [-np.inf]),
        ("exp+linear:0.001", [90, 0, 0], [np.inf, np.exp(90) / 1000], [np.nan, 1e36]),
    ],
)
def test_at_an_edge_each_side_is_right_and_nothing_else(chain, row, right, wrong):
    expected = CONTRACT.expected(with_chain(chain, "3"), {"src": np.array(row, "f4")}, loaded=True)["dst"]
    verdicts = [shares(np.array([got], "f4"), expected, "f32")[0] <= 1 for got in (*right, *wrong)]
    assert verdicts == [True] * len(right) + [False] * len(wrong)


@pytest.mark.parametrize("exponent", [-0.25, -0.5, -0.75])
def test_a_very_wide_set_keeps_its_small_end(exponent):
    """The comparison may give 1, which makes -1.5. Just above 0, the power is beyond 10^11."""
    problem = f"--contract --ddt=s8 --alg=mean --attr-post-ops=ge:f32+pow:-1.5:{exponent} 1"
    (record,) = api.check(f"--seed=7102 {problem}", "numba")
    assert record.status == "PASSED"


@pytest.mark.parametrize(("alg", "chain"), [("max", "relu"), ("l1", "tanh"), ("sum", "linear:0.25+round+clip:0:4")])
def test_the_data_keeps_results_off_the_flat_parts_of_a_chain(alg, chain):
    problem = with_chain(chain, f"--alg={alg} --axes=1 200x300")
    ((_, inputs),) = generated_inputs(problem, 0, ("random",))
    dst = contract(problem, inputs)["dst"]
    assert np.mean((dst > 0) & (dst != 4) & ((dst < 0.999) | (chain != "tanh"))) > 0.5


def test_the_batch_catches_every_fault_of_post_ops():
    caught = set()
    for job in parse_jobs(["--batch=post-ops"]):
        others = {fault.name for fault in CONTRACT.faults} - {fault.name for fault in POST_OP_FAULTS}
        findings = audit_job(job, Settings(), others | caught, variants=False)
        caught |= {found.subject.name for found in findings if found.failure}
    assert {fault.name for fault in POST_OP_FAULTS} <= caught


@api.kernel(supports={"alg": "mean", "attr_post_ops": "any"})
def adds_before_it_divides(problem, src, operand0):
    return (src.sum(problem.axes, keepdims=True) + operand0) / np.float32(problem.length)


def test_a_diagnosis_names_the_fault():
    (record,) = api.run("--contract --alg=mean --axes=1 --attr-post-ops=add:f32:1 9x8", adds_before_it_divides)
    assert record.status == "FAILED"
    assert "the post-ops come before the mean's division" in record.detail


def test_a_plug_in_gets_post_ops_only_if_it_names_them():
    def contract(problem, tensors):
        raise AssertionError

    (record,) = api.run("--contract --attr-post-ops=relu 9x8", contract)
    assert record.status == "SKIPPED" and "supports names attr-post-ops" in record.reason


def test_shrinking_can_drop_a_post_op_and_keeps_a_mask_on_its_axis():
    simpler = {str(problem) for problem in CONTRACT.simpler(with_chain("relu+add:f32:4", "--axes=1 1x2x3"))}
    assert "--contract --axes=1 --attr-post-ops=add:f32:4 1x2x3" in simpler
    assert "--contract --axes=0 --attr-post-ops=relu+add:f32:per_oc 2x3" in simpler


def test_a_dump_holds_the_operands_and_loads(tmp_path):
    problem = "--contract", "--axes=1", "--attr-post-ops=sum+add:s8:1", "37x30"
    assert nnbench("--impl=numpy", f"--dump={tmp_path}", *problem).returncode == 0
    file = min(tmp_path.iterdir())
    assert {"src", "operand1", "old_dst", "dst"} <= set(np.load(file))
    assert [record.status for record in api.check(f"--load={file}", "numpy")] == ["PASSED"]


@pytest.mark.parametrize(
    ("logged", "chain"),
    [
        ("attr-post-ops:sum:0.5+eltwise_linear:2:1+binary_add:f32:2", "sum:0.5+linear:2:1+add:f32:per_oc"),
        ("attr-post-ops:binary_mul:f32:5:acb:8x1x1+eltwise_clip_v2:0:6", "mul:f32:5:acb+clip:0:6"),
        ("attr-post-ops:binary_select:f32:5:abc:5:cba", "select:f32.5.abc:common.cba"),
        ("post_ops:'eltwise_relu:0:0:2;sum;';", "relu+linear:2+sum"),
    ],
)
def test_a_log_gives_the_chain(logged, chain):
    facts = f",undef,src:f32::blocked:abc::f0 dst:f32::blocked:abc::f0,{logged},alg:reduction_sum p:1 eps:0"
    assert translate(Execution("reduction", facts, "5x6x7:5x1x7")) == (
        with_chain(chain, "--stag=abc --axes=1 5x6x7"),
        "",
    )


def test_numba_runs_every_kind():
    assert {record.status for record in api.check(EVERY_KIND, "numba")} == {"PASSED"}


def test_numba_applies_the_chain_once_on_every_route():
    chain = "--attr-post-ops=sum+linear:2:1+mul:f16:per_oc+add:f32:per_tensor:xba"
    shapes = "--axes=1 37x300 37x3 37x6x19 --axes=0 3x5000 40001x3 --axes=0+2 9x50x3 --dtag=aBx8b --axes=0 3x19x5"
    taken = routes("--fill=random", "--contract", chain, *shapes.split())
    assert words(taken) >= {"rows", "short_rows", "panels", "columns", "reorder"}


CHAIN = "--contract --attr-post-ops=sum+linear:2:1+mul:f16:per_oc+select:s8.1.xba"
GROUP_FORMS = {
    "contract:rows:ragged": (GROUPS, f"{CHAIN} --alg=mean --axes=2 3x7x49"),
    "contract:columns:split": (GROUPS, f"{CHAIN} --axes=0 20001x3x4"),
    "contract:folds(:split)?": (AS_LARGE, f"{CHAIN} --alg=max --axes=1 2x67x77"),
}


@pytest.mark.parametrize("kernel", GROUP_FORMS)
def test_opencls_group_forms_apply_the_chain(kernel):
    impl, problem = GROUP_FORMS[kernel]
    assert_all_pass(f"--fill=random {problem}", impl, None, kernel)


def test_oclgrind_finds_nothing_in_the_chain():
    problems = " --reset ".join(problem for _, problem in GROUP_FORMS.values())
    result = under_oclgrind(f"--impl={AS_LARGE}", "--fail-on=skipped", *problems.split())
    findings = [line for line in result.stderr.splitlines() if not re.fullmatch(r"\d+ warnings? generated.", line)]
    assert (result.returncode, findings) == (0, [])


@pytest.mark.parametrize("peer", ["numpy", "torch", "onnxruntime", "openvino", "xla"])
def test_a_peer_runs_a_chain(peer):
    pytest.importorskip({"xla": "jax"}.get(peer, peer))
    chain = "sum:0.5:1+hardswish:0.25:0.5+select:s8.4+sub:f32:per_tensor:acb"
    (record,) = api.check(f"--contract --stag=cab --axes=1 --attr-post-ops={chain} 5x6x7", peer)
    assert record.status == "PASSED"
