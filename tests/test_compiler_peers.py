"""The peers that compile a formula or a model. Each test skips without its library."""

import importlib.util
import subprocess
import sys

import pytest

import nnbench
from nnbench.impls._peers import formulas

LIBRARIES = {"inductor": "torch", "xla": "jax", "openvino": "openvino"}
FORMULAS = (
    "--lrn --dir=FWD_I,BWD_D --tag=nhwc mb2ic9ih3ls4 --alg=within --dt=bf16 --tag=nChw8c ic3ih5ls3beta0.6 "
    "--concat --sdt=f32,s8 --ddt=u8 --stag=nchw:nChw8c --dtag=nhwc --attr-scales=msrc1:common:0.5 2x5x3x4:2x11x3x4 "
    "--contract --alg=mean,prod,min,any,l2 --dt=f16,s32 --stag=axb --keepdims=false --axes=0+2 5x11x3"
)


def assert_passed(records):
    assert records
    assert [(record.problem, record.reason) for record in records if record.status != "PASSED"] == []


def require(peer):
    if not importlib.util.find_spec(LIBRARIES[peer]):
        pytest.skip(f"{LIBRARIES[peer]} is not installed")


@pytest.mark.parametrize(
    ("peer", "problems"),
    [
        ("xla", FORMULAS),
        ("xla", "--mode=P --fix-times-per-prb=3 --lstm --dir=rev,bi --gates=iofz --tag=ntc l2t4mb2sic8slc5"),
        ("inductor", "--mode=P --fix-times-per-prb=3 --concat --dtag=nChw8c 2x5x3x4:2x0x3x4:2x9x3x4 --lrn ic9ih3"),
        ("openvino", "--lstm --dir=rev,bi --gates=iofz --with=bias+h0+c0,lens l2t4mb3sic8slc5"),
        ("openvino", "--lrn --alg=across,within mb2ic9ih5 --concat --dt=f32,bf16 --stag=nhwc 2x5x3x4:2x11x3x4"),
        ("openvino", "--contract --alg=sum,mean,l2,all,any --stag=axb --keepdims=false --axes=1+2 5x11x3x4"),
    ],
)
def test_what_a_peer_offers_passes(peer, problems):
    require(peer)
    assert_passed(nnbench.run(problems, peer))


def test_inductor_runs_where_no_reference_has_used_the_problem():
    require("inductor")
    assert [record.status for record in nnbench.run("--mode=R --concat 2x3:2x5", "inductor")] == ["EXECUTED"]


def test_the_formulas_are_right_in_pytorch():
    """Without the compiler, which takes seconds for each problem."""
    require("inductor")

    def formula(problem, diff_dst=None, **inputs):
        from nnbench.impls.torch.library import LIBRARY

        return getattr(formulas, f"{problem.driver}_formula")(LIBRARY, problem)(
            *map({**inputs, "diff_dst": diff_dst}.get, problem.inputs)
        )

    keys = {"lrn": ("dir", "dt", "alg"), "concat": ("sdt", "ddt", "attr-scales"), "contract": ("alg", "dt", "keepdims")}
    impls = [nnbench.kernel(formula, arrays="torch", supports=dict.fromkeys(named, "any")) for named in keys.values()]
    module = type(sys)("eager")
    vars(module).update(zip(keys, impls, strict=True))
    assert_passed(nnbench.run(FORMULAS, module))


def test_openvino_loads_no_telemetry():
    require("openvino")
    code = (
        "import sys, nnbench; from nnbench.impls.openvino import open_device; open_device(nnbench.Engine());"
        "print([name for name, module in sys.modules.items() if module and 'telemetry' in name])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
