"""nnbench import: ONNX models and oneDNN logs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import nnbench as command
from onnx import TensorProto, helper, numpy_helper

import nnbench
from nnbench.drivers.contract.problem import Contract
from nnbench.importers.batch import batch_lines
from nnbench.importers.onednn_log import import_log
from nnbench.importers.onnx_model import import_model
from nnbench.script.expand import parse_jobs

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
OPSETS = [helper.make_opsetid("", 18), helper.make_opsetid("mine", 1)]
node = helper.make_node


def graph_of(nodes, inputs=None, constants=None, type=TensorProto.FLOAT):
    declared = [helper.make_tensor_value_info(name, type, dims) for name, dims in (inputs or {}).items()]
    outputs = [onnx.ValueInfoProto(name=name) for name in nodes[-1].output if name]
    tensors = [numpy_helper.from_array(np.asarray(values), name) for name, values in (constants or {}).items()]
    return helper.make_graph(nodes, "graph", declared, outputs, tensors)


@pytest.fixture
def save(tmp_path):
    def saved(*arguments, functions=(), opsets=OPSETS, **options):
        model = helper.make_model(graph_of(*arguments, **options), opset_imports=opsets, ir_version=9)
        model.functions.extend(functions)
        onnx.save(model, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return saved


def lines(path, sizes=None, weights=None, inputs=None):
    layers = import_model(path, sizes or {}, weights, inputs) if path.suffix == ".onnx" else import_log(path)
    return list(batch_lines(path.name, layers))[1:]


def judge(path, **outputs):
    """The verdict on results that were computed elsewhere from the inputs of a saved file."""
    np.savez(path, **np.load(path), **outputs)
    (record,) = nnbench.run(["--impl=file", f"--load={path}"])
    return record.status


def test_models_that_ship_with_onnx():
    assert lines(LIGHT / "light_zfnet512.onnx") == [
        "--lrn --dir=FWD_I mb1ic96ih109alpha0.0005k2_nn2",
        "--lrn --dir=FWD_I mb1ic256ih25alpha0.0005k2_nn6",
    ]
    assert lines(LIGHT / "light_squeezenet.onnx")[0] == "--concat '1x64x55x55:1x64x55x55_nn9*2'  # also n16"
    assert lines(LIGHT / "light_resnet50.onnx")[0].startswith("--contract --alg=mean --axes=2+3 1x2048x7x7_n")
    for path in LIGHT.glob("*.onnx"):
        layers = [layer for layer in import_model(path, {}, None) if not isinstance(layer.problem, Contract)]
        assert len(layers) == sum(n.op_type in ("LRN", "Concat") for n in onnx.load(path).graph.node)
        assert all(layer.problem for layer in layers)


@pytest.mark.parametrize(
    ("reduce", "expected"),
    [
        (node("ReduceMean", ["x", "axes"], ["y"]), "--contract --alg=mean --axes=0+2 2x3x4_ny"),
        (node("ReduceL2", ["x"], ["y"], keepdims=0), "--contract --alg=l2 --keepdims=false 2x3x4_ny"),
        (node("ReduceSum", ["x"], ["y"], noop_with_empty_axes=1), "--contract --axes=none 2x3x4_ny"),
        (node("ReduceSumSquare", ["x"], ["y"]), "--contract --alg=norm_lp_power_p_sum --p=2 2x3x4_ny"),
        (node("ReduceLogSumExp", ["x"], ["y"]), "# Not translated (1): nnbench has no ReduceLogSumExp: y"),
        (node("ReduceSum", ["x", "x"], ["y"]), "# Not translated (1): x is not a constant: y"),
        (node("LRN", ["x"], ["y"]), "# Not translated (1): the attribute size is missing: y"),
        (node("LRN", ["x"], ["y"], domain="mine"), "# Not translated (1): LRN of the domain mine: y"),
        (node("GlobalAveragePool", ["x"], ["y"]), "--contract --alg=mean --axes=2 2x3x4_ny"),
        (node("GlobalLpPool", ["x"], ["y"], p=3), "--contract --alg=norm_lp_sum --p=3 --axes=2 2x3x4_ny"),
        (node("MaxPool", ["x"], ["y"], kernel_shape=[4]), "--contract --alg=max --axes=2 2x3x4_ny"),
        (node("MaxPool", ["x"], ["y", "i"], kernel_shape=[4]), "# Not translated (1): MaxPool with indices: y"),
        (
            node("GRU", ["x"], ["y"], hidden_size=5),
            "--gru --lbr=false --with=none --out=dst --empty-state=zero l1t2mb3sic5slc4_ny",
        ),
        (node("RNN", ["x"], ["y"]), "# Not translated (1): input 2 is missing: y"),
        (node("ArgMax", ["x"], ["y"]), "# Not translated (1): nnbench has no ArgMax: y"),
        (node("ConcatFromSequence", ["x"], ["y"]), "# Not translated (1): nnbench has no ConcatFromSequence: y"),
    ],
)
def test_attributes_are_translated_or_the_node_is_listed(save, reduce, expected):
    assert lines(save([reduce], {"x": [2, 3, 4]}, {"axes": [-1, 0]})) == [expected]


def test_symbolic_sizes_reach_through_computed_shapes(save):
    nodes = [
        node("Shape", ["x"], ["shape"]),
        node("Div", ["shape", "by"], ["fewer"]),
        node("Mul", ["fewer", "times"], ["target"]),
        node("Reshape", ["x", "target"], ["y"]),
        node("Concat", ["y", "y"], ["z"], axis=-1),
    ]
    path = save(nodes, {"x": ["batch", None]}, {"by": [1, 2], "times": [2, 1]}, type=TensorProto.FLOAT16)
    assert "--dim=batch=N --dim=x.1=N" in lines(path)[0]
    done = command("import", path, "--dim=batch=3", "--dim=x.1=10")
    assert done.stdout.splitlines()[1:] == ["--concat --sdt=f16 6x5:6x5_nz"]
    assert "did you mean batch" in command("import", path, "--dim=bacth=3").stderr


def test_subgraphs_and_functions_are_searched(save):
    function = helper.make_function("mine", "Norm", ["a"], ["b"], [node("LRN", ["a"], ["b"], size=3)], OPSETS)
    branches = {f"{side}_branch": graph_of([node("ReduceMax", ["y"], [side])]) for side in ("then", "else")}
    nodes = [
        node("Norm", ["x"], ["y"], domain="mine"),
        node("Cast", ["flag"], ["which"], to=TensorProto.BOOL),
        node("If", ["which"], ["z"], **branches),
    ]
    lrn, contract = lines(save(nodes, {"x": [1, 8, 5, 5], "flag": []}, functions=[function]))
    assert lrn.startswith("--lrn --dir=FWD_I mb1ic8ih5ls3alpha0.0001_n")
    assert contract.startswith("--contract --alg=max '1x8x5x5_nelse*2'")


@pytest.mark.parametrize("window", [{"kernel_shape": [2]}, {"pads": [1, 1]}, {"auto_pad": "SAME_UPPER"}])
def test_a_sliding_window_is_no_reduction(save, window):
    assert lines(save([node("AveragePool", ["x"], ["y"], **{"kernel_shape": [4]} | window)], {"x": [2, 3, 4]})) == []


def test_shapes_are_folded_by_the_rules_of_the_models_opset(save):
    nodes = [
        node("Shape", ["x"], ["shape"]),
        node("Gather", ["shape", "first"], ["batch"]),
        node("Unsqueeze", ["batch"], ["leading"], axes=[0]),
        node("Concat", ["leading", "rest"], ["target"], axis=0),
        node("Reshape", ["x", "target"], ["heads"]),
        node("ReduceMean", ["heads"], ["y"], axes=[-1]),
    ]
    path = save(nodes, {"x": ["n", 12]}, {"first": 0, "rest": [3, 4]}, opsets=[helper.make_opsetid("", 11)])
    assert lines(path, {"n": 2}) == [
        "--contract --alg=mean --axes=2 2x3x4_ny",
        "# Left out (1): layers that read only constants and shapes",
    ]
    assert command("import", path, "--dim=n=2").stderr == ""


def test_layers_of_constants_are_left_out(save):
    nodes = [
        node("Exp", ["w"], ["scaled"]),
        node("Concat", ["w", "scaled"], ["weights"], axis=0),
        node("RandomUniformLike", ["w"], ["noise"]),
        node("Concat", ["w", "noise"], ["noisy"], axis=0),
        node("Concat", ["weights", "x"], ["y"], axis=0),
    ]
    assert lines(save(nodes, {"x": [5]}, {"w": np.ones(3, np.float32)})) == [
        "--concat --axis=0 3:3_nnoisy",
        "--concat --axis=0 6:5_ny",
        "# Left out (1): layers that read only constants and shapes",
    ]


def test_a_constant_condition_chooses_its_branch(save):
    chosen = graph_of([node("Concat", ["x", "x"], ["long"], axis=0)])
    other = graph_of([node("ReduceMin", ["x"], ["short"])])
    nodes = [
        node("Size", ["x"], ["size"]),
        node("Greater", ["size", "one"], ["which"]),
        node("If", ["which"], ["y"], then_branch=chosen, else_branch=other),
        node("ReduceSum", ["y"], ["z"]),
    ]
    assert lines(save(nodes, {"x": [5]}, {"one": 1})) == ["--concat --axis=0 5:5_nlong", "--contract 10_nz"]


@pytest.mark.parametrize(
    ("opset", "expected"),
    [(13, "--contract --alg=mean --axes=1 2x3_n"), (999, "# Not translated (1): ReduceMean in the function Mean")],
)
def test_a_function_of_another_opset_is_converted_or_listed(save, opset, expected):
    body = [node("ReduceMean", ["a"], ["b"], axes=[1])]
    function = helper.make_function("mine", "Mean", ["a"], ["b"], body, [helper.make_opsetid("", opset)])
    nodes = [node("Relu", ["x"], ["y"]), node("Mean", ["y"], ["z"], domain="mine")]
    (line,) = lines(save(nodes, {"x": [2, 3]}, functions=[function]))
    assert line.startswith(expected)


@pytest.fixture
def selection(save):
    """The mean of the positive elements."""
    nodes = [
        node("Greater", ["x", "zero"], ["positive"]),
        node("Compress", ["x", "positive"], ["chosen"]),
        node("ReduceMean", ["chosen"], ["y"], 'the "mean"'),
    ]
    return save(nodes, {"x": ["n"]}, {"zero": np.float32(0)})


def test_a_run_gives_the_shapes_that_depend_on_data(selection, tmp_path):
    assert "give --run" in lines(selection, {"n": 4})[0]
    np.savez(tmp_path / "inputs.npz", x=[1.0, -1.0, 2.0, 3.0])
    assert command("import", selection, f"--run={tmp_path / 'inputs.npz'}").stdout.splitlines() == [
        "# Imported from model.onnx, run on inputs.npz",
        "--contract --alg=mean '3_nthe \"mean\"'",
    ]
    assert "--alg=mean '7_n" in command("import", "--run", selection, "--dim=n=7").stdout


@pytest.mark.parametrize(
    ("sizes", "inputs", "message"),
    [
        ({}, {}, "give --dim=n=N"),
        ({}, {"X": np.ones(2)}, "did you mean x"),
        ({}, {"x": np.ones((2, 2))}, "is 2x2, but has to be n"),
        ({"n": 3}, {"x": np.ones(2)}, "is 2, but has to be 3"),
        ({}, {"x": np.array(["a"])}, "do not fit"),
        ({"n": 1 << 40}, {}, "limit"),
    ],
)
def test_wrong_inputs_are_named(selection, sizes, inputs, message):
    with pytest.raises(nnbench.UsageError, match=message):
        lines(selection, sizes, inputs=inputs)


def test_a_model_that_does_not_run_gets_one_line(save):
    assert "cannot run" in refusal(save([node("Unheard", ["x"], ["y"], domain="mine")], {"x": [2]}), "--run")


def test_a_run_counts_what_loops_and_branches_execute(save):
    body = graph_of(
        [
            node("ReduceMax", ["x"], ["peak"]),
            node("Concat", ["so_far", "peak"], ["longer"], axis=0),
            node("Identity", ["go"], ["go_on"]),
        ]
    )
    for name, type in {"step": TensorProto.INT64, "go": TensorProto.BOOL, "so_far": TensorProto.FLOAT}.items():
        body.input.append(helper.make_tensor_value_info(name, type, [None] if name == "so_far" else []))
    body.output.append(onnx.ValueInfoProto(name="longer"))
    branches = {f"{side}_branch": graph_of([node("ReduceSum", ["y"], [side])]) for side in ("then", "else")}
    nodes = [
        node("Loop", ["steps", "", "x"], ["y"], body=body),
        node("Cast", ["flag"], ["which"], to=TensorProto.BOOL),
        node("If", ["which"], ["z"], **branches),
    ]
    assert lines(save(nodes, {"x": [5], "flag": []}, {"steps": 2}), inputs={}) == [
        "--contract --alg=max '5_npeak*2'",
        "--concat --axis=0 5:1_nlonger",
        "--concat --axis=0 6:1_nlonger",
        "--contract 7_nthen",
        "# Not translated (1): it did not run on these inputs: else",
    ]


def test_a_run_sees_past_an_operator_of_another_domain(save):
    nodes = [node("Gelu", ["x"], ["y"], domain="com.microsoft"), node("ReduceSum", ["y"], ["z"])]
    path = save(nodes, {"x": [2, 3]}, opsets=[*OPSETS, helper.make_opsetid("com.microsoft", 1)])
    assert "give --run" in lines(path)[0]
    assert lines(path, inputs={}) == ["--contract 2x3_nz"]


def test_a_run_keeps_the_models_types(save):
    path = save([node("LRN", ["x"], ["y"], size=3)], {"x": [1, 8, 5, 5]}, type=TensorProto.FLOAT16)
    assert lines(path, inputs={}) == ["--lrn --dir=FWD_I --dt=f16 mb1ic8ih5ls3alpha0.0001_ny"]


@pytest.mark.parametrize("name", ["a b#c", 'it\'s "x"', "\u201cy\u201d\\", "\u5c42 --reset", "z\n--batch=other"])
def test_a_name_stays_one_name(save, tmp_path, name):
    nodes = [node("LRN", ["x"], ["y"], name, size=3), node("ReduceLogSum", ["x"], ["z"], name)]
    (tmp_path / "batch").write_text("\n".join(lines(save(nodes, {"x": [1, 8, 5, 5]}))), encoding="utf-8")
    (job,) = parse_jobs([f"--batch={tmp_path / 'batch'}"])
    assert job.problem.name == name.replace("\n", "?").replace("\u201c", '"').replace("\u201d", '"')


@pytest.mark.filterwarnings("ignore")  # the exporter is talkative
@pytest.mark.parametrize("folded", [True, False])
def test_the_weights_of_an_exported_lstm_give_its_output(tmp_path, folded):
    import torch

    torch.manual_seed(0)
    model, path = torch.nn.LSTM(6, 9, bidirectional=True), tmp_path / "model.onnx"
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "steps"}}, "do_constant_folding": folded}
    torch.onnx.export(model, (torch.zeros(2, 3, 6),), path, dynamo=False, **options)
    assert any("--dir=bi --gates=iofz --empty-state=zero l1t5mb3sic9slc6" in line for line in lines(path, {"steps": 5}))
    (saved,) = (layer.load for layer in import_model(path, {"steps": 5}, tmp_path / "weights") if layer.load)
    with torch.no_grad():
        dst, (hn, cn) = model(torch.from_numpy(np.load(saved)["src"]))
    assert judge(saved, dst=dst.reshape(5, 3, 2, 9), hn=hn[None], cn=cn[None]) == "PASSED"


def full_lstm(save):
    rng = np.random.default_rng(1)
    shapes = {"w": (2, 20, 4), "r": (2, 20, 5), "b": (2, 40), "h": (2, 3, 5), "c": (2, 3, 5), "p": (2, 15)}
    constants = {name: rng.uniform(-1, 1, dims).astype(np.float32) for name, dims in shapes.items()}
    attributes = {"hidden_size": 5, "direction": "bidirectional", "clip": 0.7, "input_forget": 1}
    activations = ["HardSigmoid", "Tanh", "Elu", "Sigmoid", "ScaledTanh", "Tanh"]
    attributes |= {"activations": activations, "activation_alpha": [0.3, 0.5, 1.5], "activation_beta": [0.4, 0.6]}
    lstm = node("LSTM", ["x", "w", "r", "b", "lens", "h", "c", "p"], ["y", "", "cn"], "../up", **attributes)
    return save([lstm], {"x": [6, 3, 4]}, constants | {"lens": np.array([6, 0, 2], np.int32)})


def test_every_lstm_option_means_what_it_does_in_onnx_runtime(save, tmp_path):
    path = full_lstm(save)
    (layer,) = import_model(path, {}, tmp_path / "weights")
    assert layer.load.parent == tmp_path / "weights"
    y, cn = onnxruntime.InferenceSession(path).run(None, {"x": np.load(layer.load)["src"]})
    assert judge(layer.load, dst=y.swapaxes(1, 2), cn=cn[None]) == "PASSED"


@pytest.mark.parametrize(
    ("operator", "gates", "attributes"),
    [
        ("GRU", 3, {}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("GRU", 3, {"linear_before_reset": 1, "activations": ["HardSigmoid", "Relu", "Sigmoid", "Softsign"]}),
        ("RNN", 1, {"activations": ["Relu", "Tanh"], "clip": 0.7}),
    ],
)
def test_the_other_cells_mean_what_they_do_in_onnx_runtime(save, tmp_path, operator, gates, attributes):
    rng = np.random.default_rng(1)
    shapes = {"w": (2, 5 * gates, 4), "r": (2, 5 * gates, 5), "b": (2, 10 * gates), "h": (2, 3, 5)}
    constants = {name: rng.uniform(-1, 1, dims).astype(np.float32) for name, dims in shapes.items()}
    inputs = ["x", "w", "r", "b", "lens", "h"]
    cell = node(operator, inputs, ["y", "hn"], hidden_size=5, direction="bidirectional", **attributes)
    path = save([cell], {"x": [6, 3, 4]}, constants | {"lens": np.array([6, 0, 2], np.int32)})
    (layer,) = import_model(path, {}, tmp_path / "weights")
    y, hn = onnxruntime.InferenceSession(path).run(None, {"x": np.load(layer.load)["src"]})
    assert judge(layer.load, dst=y.swapaxes(1, 2), hn=hn[None]) == "PASSED"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("per_channel", [False, True])
def test_a_model_that_onnx_runtime_has_quantised(save, tmp_path, per_channel):
    from onnxruntime.quantization import quantize_dynamic

    rng = np.random.default_rng(2)
    shapes = {"w": (2, 20, 4), "r": (2, 20, 5), "b": (2, 40)}
    constants = {name: rng.uniform(-1, 1, dims).astype(np.float32) for name, dims in shapes.items()}
    lstm = node("LSTM", ["x", "w", "r", "b"], ["y", "hn"], "lstm", hidden_size=5, direction="bidirectional")
    model = onnx.load(save([lstm, node("Identity", ["y"], ["z"])], {"x": [6, 1, 4]}, constants))
    model.graph.node.append(node("ReduceSum", ["hn"], ["sum"]))
    model.graph.output.append(onnx.ValueInfoProto(name="hn"))
    path = tmp_path / "int8.onnx"
    # On AVX2 its products of full-range weights would saturate.
    quantize_dynamic(onnx.shape_inference.infer_shapes(model), path, per_channel=per_channel, reduce_range=True)
    model = onnx.load(path)
    del model.graph.value_info[:]
    onnx.save(model, path)
    layer, after = import_model(path, {}, tmp_path / "weights")
    assert (layer.problem.quant, layer.problem.scaling) == ("dynamic", "per_oc" if per_channel else "common")
    assert after.problem.dims == (2, 1, 5)
    y, hn = onnxruntime.InferenceSession(path).run(None, {"x": np.load(layer.load)["src"]})
    assert judge(layer.load, dst=y.swapaxes(1, 2), hn=hn[None]) == "PASSED"


def test_saved_weights_replace_no_file(save, tmp_path):
    path = full_lstm(save)
    (first,) = import_model(path, {}, tmp_path)
    assert import_model(path, {}, tmp_path, {}) == [first]
    first.load.write_bytes(b"edited")
    (second,) = import_model(path, {}, tmp_path)
    assert first.load.read_bytes() == b"edited"
    assert "w0" in np.load(second.load)
    model = path.read_bytes()
    assert "cannot make the folder" in refusal(path, f"--weights={path}")
    assert path.read_bytes() == model


def test_the_path_of_saved_weights_stays_one_path(save, tmp_path):
    path = full_lstm(save).rename(tmp_path / "a,b\n--reset.onnx")
    (tmp_path / "batch").write_text("\n".join(lines(path, weights=tmp_path / "it's #1, new")))
    (job,) = parse_jobs([f"--batch={tmp_path / 'batch'}"])
    assert job.problem.name == "../up"


def test_external_weights_are_read_only_beside_the_model(save, tmp_path):
    path = full_lstm(save)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="data", size_threshold=0)
    assert "--load=" in lines(path, weights=tmp_path / "weights")[0]
    assert lines(path, inputs={}) == lines(path)
    model, inner = onnx.load(path, load_external_data=False), tmp_path / "inner"
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = "../data"
    inner.mkdir()
    (inner / "model.onnx").write_bytes(model.SerializeToString())
    (line,) = lines(inner / "model.onnx", weights=inner)
    assert "outside the model's folder" in line
    assert not list(inner.glob("*.npz"))


def test_a_huge_constant_is_never_computed(save):
    nodes = [node("Expand", ["zero", "size"], ["axes"]), node("ReduceSum", ["x", "axes"], ["y"])]
    assert "limit" in lines(save(nodes, {"x": [2, 3]}, {"zero": [0], "size": [1 << 40]}))[0]


def refusal(*arguments):
    done = command("import", *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    return done.stderr


def test_bad_files_get_one_line(save, tmp_path):
    endless = helper.make_function("mine", "F", ["a"], ["b"], [node("F", ["a"], ["b"], domain="mine")], OPSETS)
    path = save([node("F", ["x"], ["y"], domain="mine")], {"x": [2]}, functions=[endless])
    assert "call themselves" in refusal(path)
    path.write_bytes(path.read_bytes()[:40])
    assert "cannot read" in refusal(path)
    assert "nnbench.trace" in refusal(shutil.copy(path, tmp_path / "model.pt"))
    (tmp_path / "log").write_bytes(bytes(range(256)))
    assert "no ONEDNN_VERBOSE line" in refusal(tmp_path / "log")
    for large in path, tmp_path / "log":
        os.truncate(large, 3 << 30)
        assert "limit" in refusal(large)
        large.unlink()


def described(style, **tags):
    return " ".join(style.format(role=role, tag=tag) for role, tag in tags.items())


V2, V3 = "{role}_f32::blocked:{tag}:f0", "{role}:bf16:a:blocked:{tag}::f0"
CELL = {"src_layer": "bac", "wei_layer": "abcde", "bias": "abcd", "dst_layer": "bac"}
LOG_LINES = {
    "mkldnn_verbose,exec,lrn,jit,forward_inference,fdata:nChw8c fdiff:undef,"
    "alg:lrn_across_channels,mb1ic96ih55iw55,0.3": (
        "--lrn --dir=FWD_I --tag=nChw8c --even=shrink mb1ic96ih55_nlrn:jit"
        "  # the log does not give ls, alpha, beta and k"
    ),
    f"mkldnn_verbose,exec,cpu,rnn,ref,forward_inference,{described(V2, **CELL).replace(' ', '')},"
    "alg:vanilla_lstm_bidirectional_concat,l1t3mb2sic4slc6dic4dlc8,0.1": (
        "--lstm --dir=bi --with=bias --out=dst --stack=split --tag=ntc l1t3mb2sic4slc6_nrnn:ref"
    ),
    f"dnnl_verbose,exec,cpu,concat,ref,undef,{described(V2, src='aBcd8b')} {described(V2, src='acdb', dst='abcd')},,"
    "axis:1,2x3x4x4:2x5x4x4 2x8x4x4,1.5": "--concat --stag=aBcd8b:acdb --dtag=abcd 2x3x4x4:2x5x4x4_nconcat:ref",
    f"[rank 0] onednn_verbose,v1,1700000.25,primitive,exec,gpu:0,reduction,ocl,undef,"
    f"{described(V3, src='acb', dst='acb')},"
    "attr-post-ops:eltwise_relu,alg:reduction_norm_lp_sum p:2 eps:1e-05,2x3x4:2x1x4,2e-3": (
        "--contract --sdt=bf16 --stag=acb --alg=norm_lp_sum --p=2 --eps=1e-05 --axes=1 --attr-post-ops=relu"
        " 2x3x4_nreduction:ocl"
    ),
    f"onednn_verbose,primitive,exec,cpu,rnn,ref,forward_inference,{described(V3, **CELL)},,alg:new_cell,l1sic4,0.1": (
        "# Not translated (1): cell type new_cell: rnn:ref"
    ),
    f"onednn_verbose,exec,cpu,lrn,ref,backward_data,{described(V2, data='abcd')},,alg:lrn_across_channels,mb2ic9": (
        "# Not translated (1): the line is cut short: lrn:ref"
    ),
}


@pytest.mark.parametrize(("line", "expected"), LOG_LINES.items(), ids=range(len(LOG_LINES)))
def test_each_spelling_of_a_log(tmp_path, line, expected):
    (tmp_path / "log").write_bytes(
        f"epoch 1, loss 0.5\r\n{line}\r\n{line.replace('exec', 'create')}\r\n".encode() + b"\xff"
    )
    assert lines(tmp_path / "log") == [expected]


def test_a_log_gives_back_each_cell_that_onednn_ran(tmp_path):
    words = [
        "--rnn",
        "--alg=VANILLA_RNN,VANILLA_GRU,LBR_GRU,VANILLA_AUGRU,LBR_AUGRU",
        "--activation=LOGISTIC",
        "t3sic8",
        *(["--lstm", "--like=onednn", "--prop=FWD_D", "t3sic8", "--prop=BWD_DW", "--grads=overwrite,add", "t3sic8"]),
        *(["--lstm", "--like=onednn", "--quant=static", "--coded=dst,state", "t3sic8"]),
    ]
    done = command("--impl=onednn", "--mode=R", *words, env=os.environ | {"ONEDNN_VERBOSE": "1"})
    if done.returncode == 2:
        pytest.skip(done.stderr)
    (tmp_path / "log").write_text(done.stdout + done.stderr)
    assert [layer.problem for layer in import_log(tmp_path / "log")] == [job.problem for job in parse_jobs(words)]


def test_a_log_that_pytorch_prints(tmp_path):
    script = "import torch\nm = torch.nn.LSTM(5, 8)\nfor _ in range(3): print(m(torch.zeros(7, 2, 5))[0].shape)"
    with (tmp_path / "log").open("w") as log:
        subprocess.run([sys.executable, "-c", script], stdout=log, env=os.environ | {"ONEDNN_VERBOSE": "1"}, check=True)
    if "_verbose" not in (tmp_path / "log").read_text():
        pytest.skip("this build of PyTorch does not use oneDNN")
    (tmp_path / "batch").write_text(command("import", tmp_path / "log").stdout)
    (record,) = nnbench.run(["--impl=torch", f"--batch={tmp_path / 'batch'}"])
    assert (record.status, record.name[-2:]) == ("PASSED", "*3")
    assert "l1t7mb2sic8slc5" in record.problem
