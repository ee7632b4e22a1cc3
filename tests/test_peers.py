"""The libraries that nnbench compares with pass the same check as any implementation, or decline with a reason."""

import os
from functools import cache

import numpy as np
import pytest
from helpers import nnbench as command

import nnbench
from nnbench.drivers.lrn.problem import Lrn
from nnbench.impls._arrays.staging import Staging
from nnbench.tensors.tensor import Tensor

CPU_PEERS = "torch", "onnxruntime", "onednn", "numpy"
PLAIN_LSTM = "--lstm --dir=fwd,bi --gates=iofz --tag=tnc,ntc --with=bias+h0+c0,none l1t5mb3sic9slc4 l2t4mb2sic8slc5"
PLAIN_CELLS = "--gru --dir=bi --gates=nru --with=bias+h0,none l2t4mb2sic8slc5 --elman --dir=bi --act=tanh,relu l2t4sic8"
TRAINING = (
    "--lstm --prop=TRAIN,BWD_DW --dir=bi --grads=add l2t4mb2sic8slc5 "
    "--gru --prop=TRAIN --gates=nru t4mb2sic8slc5 --elman --prop=TRAIN --act=tanh,relu t4sic8"
)
CONCAT = "--concat --dt=f32,s8 --stag=nchw,nChw8c:nhwc --dtag=nhwc,nChw16c --axis=1 2x5x3x4:2x11x3x4"
CONTRACT = "--contract --alg=sum,mean,l1,l2,prod --stag=abx,axb,aBx8b --keepdims=true,false --axes=0,1+2 5x11x3x4"
# Each runs and passes in full.
OFFERED = [
    *((peer, PLAIN_LSTM) for peer in ("torch", "onnxruntime", "onednn")),
    *((peer, PLAIN_CELLS) for peer in ("torch", "onnxruntime", "onednn", "xla", "openvino")),
    *((peer, problems) for peer in CPU_PEERS for problems in (CONCAT, CONTRACT)),
    ("torch", "--lstm --dt=f32,bf16,f16 --dir=bi --with=bias,h0+c0+lens --empty-state=keep,zero l2t6mb5sic8"),
    ("torch", "--gru --dt=bf16 --with=bias+h0,lens t3mb2sic8 t3mb16sic128"),
    ("torch", "--lstm --with=bias+proj,proj+lens l2t4mb3sic5slc6dhc9dic5"),
    ("torch", "--lrn --dir=FWD_I,BWD_D --dt=f32,f16 --even=low --tag=abx,axb mb2ic9ih3ls4 ic7 ic5id2"),
    ("torch", "--contract --dt=f32,bf16,s8 --alg=sum,max,all,any --axes=1,0+2 7x33x5"),
    ("torch", "--contract --dt=f16,bf16 --alg=sum,prod 300x300"),
    ("torch", "--concat --sdt=s8,f32 --ddt=f32,bf16 3x4:3x0:3x5"),
    ("onnxruntime", "--lstm --like=onnx --dir=rev,bi --with=bias+h0+c0+peep+lens --couple=onnx --clip=0.5 t5mb4sic7"),
    ("onnxruntime", "--lstm --dir=bi --act=hardsigmoid+elu:0.5+affine:0.5:0.25+softsign+leakyrelu+tanh t3sic7"),
    ("onnxruntime", "--gru --like=onnx --lbr=true,false --dir=rev --with=bias+h0+lens t5mb4sic7"),
    ("onednn", "--rnn --alg=VANILLA_RNN,VANILLA_GRU,LBR_GRU --direction=right2left,sum l2t3mb2sic7"),
    *((peer, "--gru --lbr=true,false --with=bias+h0+attention t5mb3sic7") for peer in ("onednn", "xla")),
    ("onnxruntime", "--fill=random --lrn --tag=nchw,nChw8c mb2ic9ih3ls3beta0.6"),
    ("onnxruntime", "--contract --dt=f32,s8 --alg=all,any --axes=1,0+2 7x33x5"),
    ("onnxruntime", "--contract --alg=norm_lp_power_p_sum,norm_lp_max --p=1,2 --axes=1 7x33"),
    ("onednn", "--lstm --dir=rev,bisum --stack=split,concat --with=bias+h0+peep+proj l2t3mb2sic5dhc7dic5"),
    ("onednn", "--lrn --dir=FWD_I,BWD_D --alg=across,within --tag=nchw,nhwc,nChw8c mb2ic19ih6"),
    ("onednn", "--concat --ddt=s8 --attr-scales=msrc1:common:0.5 4x3:4x5"),
    *((peer, TRAINING) for peer in ("torch", "onednn")),
    ("onednn", "--rnn --prop=BWD_DW --alg=VANILLA_GRU t3sic7 --alg=VANILLA_LSTM --with-peephole=true --flags=O t3sic7"),
    ("xla", "--fill=random --gru --prop=TRAIN --with=bias+h0+attention t3mb2sic7"),
    ("torch", "--lstm --like=torch --quant=dynamic --with=bias+h0+c0+lens l2t5mb3sic19"),
    ("torch", "--gru --like=torch --quant=dynamic --dir=bi t5sic19"),
    ("onnxruntime", "--lstm --like=onnx --quant=dynamic --dir=bi --scaling=common,per_oc t5mb3sic19"),
    ("onednn", "--rnn --alg=VANILLA_LSTM,VANILLA_GRU --cfg=u8u8u8u8,f32u8f32f32 --scaling=per_oc l2t5mb3sic19"),
    ("numpy", "--contract --dt=f32,f16,s32 --alg=sum,mean,max,any --axes=1,none --spad=1x2 7x33"),
]


@cache
def absence(peer, engine):
    try:
        nnbench.run(f"--impl={peer} --engine={engine} --concat 1x1:1x1")
    except nnbench.UsageError as error:
        return str(error)
    return None


def run(peer, arguments, engine="cpu"):
    if reason := absence(peer, engine):
        pytest.skip(reason)
    return nnbench.run(f"--impl={peer} --engine={engine} {arguments}")


def assert_passed(records):
    assert records
    assert [(record.problem, record.reason) for record in records if record.status != "PASSED"] == []


@pytest.mark.parametrize(("peer", "problems"), OFFERED)
def test_what_a_peer_offers_passes(peer, problems):
    assert_passed(run(peer, problems))


@pytest.mark.parametrize(
    ("peer", "problems"),
    [
        ("torch", PLAIN_LSTM),
        ("cudnn", PLAIN_CELLS),
        ("torch", CONTRACT),
        ("cudnn", "--fill=random --lrn --dir=FWD_I,BWD_D mb2ic19ih9"),
    ],
)
def test_a_cuda_peer_is_right_after_it_is_timed(peer, problems):
    assert_passed(run(peer, f"--mode=P --fix-times-per-prb=3 {problems}", "gpu"))


@pytest.mark.parametrize(
    ("peer", "problem", "reason"),
    [
        ("torch", "--lstm --with=peep --clip=1 sic4", "no --with=peep, --clip"),
        ("torch", "--lrn ic8ls4", "--even=low"),
        ("torch", "--concat --ddt=s8 2x2:2x2", "saturate"),
        ("onnxruntime", "--lstm --with=h0+lens sic4", "--empty-state=zero"),
        ("onnxruntime", "--lrn --dir=BWD_D ic8", "forward"),
        ("onednn", "--lstm --with=lens sic4", "--with=lens"),
        ("onednn", "--lstm --dt=bf16 --with=proj sic4dhc8dic4", "no projection in 16 bits"),
        ("torch", "--gru --lbr=false sic4", "GRU has no --lbr=false"),
        ("torch", "--elman --act=elu sic4", "no --act=elu:1"),
        ("onednn", "--concat --dtag=aCbd3c 2x2x2x2:2x2x2x2", "no name for one of the layouts"),
        ("onednn", "--contract --alg=all 4x4", "--alg=all"),
        ("numpy", "--lstm sic4", "no lstm"),
    ],
)
def test_a_missing_feature_is_skipped_by_name(peer, problem, reason):
    (record,) = run(peer, problem)
    assert record.status == "SKIPPED"
    assert reason in record.reason


@pytest.mark.parametrize("peer", ["numpy", "onnxruntime", "openvino"])
def test_a_change_of_layout_is_done_by_the_timed_call(peer, tmp_path):
    """The plug-in is the peer without its untimed copies."""
    run(peer, "--concat 1x1:1x1")
    (plug_in := tmp_path / "unstaged.py").write_text(
        f"from nnbench.impls.{peer} import open_device\n"
        f"from nnbench.impls.{peer}.concat import concat\n"
        "from nnbench.impls._arrays.staging import Staging\n"
        "Staging.upload = Staging.download = lambda self: None\n"
    )
    problems = "--concat --stag=nChw8c:nhwc,NChw16n16c --dtag=nchw,nChw16c,ABx16b16a 2x5x3x4:2x10x3x4"
    assert_passed(nnbench.run(problems, str(plug_in)))


@pytest.mark.parametrize("cell", ["VANILLA_AUGRU", "LBR_AUGRU"])
def test_onednns_augru_backward_is_not_the_gradient_of_its_forward_pass(cell):
    forward, backward = run("onednn", f"--rnn --alg={cell} --prop=FWD_D,BWD_DW t3mb2sic7")
    assert forward.status == "PASSED"
    assert backward.status == "FAILED" and "the gradients take u for (1 - a) u" in backward.reason


def test_a_peer_states_its_accuracy_and_is_not_excused_beyond_it():
    (record,) = run("onnxruntime", "--contract --dt=s32 --alg=mean --axes=1 64x3")
    assert record.status == "PASSED" and "truncate" in record.allow
    (record,) = run("onnxruntime", "--lstm --act=sigmoid+softplus+tanh t3mb3sic16")  # its softplus overflows
    assert record.reason.startswith("mismatch: a bug")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--impl=numpy --engine=gpu", "only on the CPU"),
        ("--impl=onnxruntime --engine=cpu:1", "no cpu:1"),
        ("--impl=cudnn --engine=cpu", "NVIDIA"),
    ],
)
def test_the_wrong_engine_is_refused(arguments, message):
    with pytest.raises(nnbench.UsageError, match=message):
        nnbench.run(f"{arguments} --concat 1x1:1x1")


def test_a_missing_library_says_how_to_install_it(tmp_path):
    environment = os.environ | {"NNBENCH_ONEDNN": str(tmp_path / "libdnnl.so")}
    done = command("--impl=onednn", "--lrn", "ic4", env=environment)
    assert done.returncode == 2
    assert "conda install" in done.stderr


@pytest.mark.parametrize("peer", ["onednn", "torch"])
def test_a_peers_openmp_leaves_the_worker_all_its_cores(peer, tmp_path):
    run(peer, "--concat 1x1:1x1")
    (plug_in := tmp_path / "cores.py").write_text(
        "import os, nnbench\ndef concat(*_): raise nnbench.Unsupported(f'{len(os.sched_getaffinity(0))} cores')"
    )
    done = command(f"--impl={peer},{plug_in}", "--concat", "9x9:9x9", env=os.environ | {"OMP_PROC_BIND": "true"})
    assert f"SKIPPED ({len(os.sched_getaffinity(0))} cores)" in done.stdout


def test_onednn_does_not_disturb_another_library_in_its_worker():
    run("onednn", "--concat 1x1:1x1")
    done = command("--impl=numba,onednn", "--jobs=2", "--lstm", "t2sic8", "t2sic9", "t2sic10")
    assert done.returncode == 0, done.stdout


def test_staging_copies_only_a_layout_that_the_library_lacks():
    tensors = {name: Tensor(spec) for name, spec in Lrn(tag="nhwc", ic=3, ih=2, iw=4).tensors.items()}
    values = np.arange(48, dtype=np.float32).reshape(2, 3, 2, 4)
    staging = Staging(tensors)
    assert np.shares_memory(staging.dense("src", (0, 2, 3, 1)), tensors["src"].data)
    src, dst = staging.dense("src"), staging.dense("dst")
    assert src.flags.c_contiguous
    tensors["src"].write(values)
    staging.upload()
    dst[...] = -src
    staging.download()
    np.testing.assert_array_equal(tensors["dst"].read(), -values)
