"""nnbench.trace: PyTorch models."""

import copy
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence

import nnbench
from nnbench.script.expand import parse_jobs


@torch.no_grad()
def lines(model, *inputs, **keywords):
    return nnbench.trace(model, *inputs, **keywords).splitlines()[1:]


def ones(*dims, **options):
    return torch.ones(dims, **options)


def channels_last(*dims):
    return ones(*dims).to(memory_format=torch.channels_last)


LSTMS = [
    (nn.LSTM(5, 8), [ones(7, 3, 5)], "--with=bias l1t7mb3sic8slc5_nLSTM"),
    (nn.LSTM(5, 8), [ones(7, 5)], "--with=bias l1t7mb1sic8slc5_nLSTM"),
    (nn.LSTM(5, 8), [ones(7, 3, 5), (torch.zeros(1, 3, 8), torch.zeros(1, 3, 8))], "l1t7mb3sic8slc5_nLSTM"),
    (nn.LSTM(5, 8), [ones(3, 7, 5).transpose(0, 1)], "--with=bias --tag=ntc:tnc l1t7mb3sic8slc5_nLSTM"),
    (
        nn.LSTM(5, 8, 2, bias=False, batch_first=True, bidirectional=True, proj_size=4),
        [ones(3, 7, 5)],
        "--dir=bi --with=proj --tag=ntc l2t7mb3sic4slc5dhc8dic4_nLSTM",
    ),
    (
        nn.LSTM(5, 8, dtype=torch.bfloat16),
        [pack_padded_sequence(ones(7, 3, 5, dtype=torch.bfloat16), [2, 6, 3], enforce_sorted=False)],
        "--dt=bf16 --with=bias+lens l1t6mb3sic8slc5_nLSTM  # with other lengths than the model's, which add up to 11",
    ),
    (nn.LSTMCell(5, 8), [ones(3, 5)], "--with=bias --out=hn+cn l1t1mb3sic8slc5_nLSTMCell"),
]


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(("model", "inputs", "expected"), LSTMS, ids=range(len(LSTMS)))
def test_each_kind_of_lstm(model, inputs, expected):
    assert lines(model, *inputs) == [f"--lstm {expected}"]


CALLS = [
    (lambda x: torch.cat([x, x, torch.empty(0)], -1), "--concat --axis=3 2x3x4x5:2x3x4x5_ncat"),
    (lambda x: torch.stack([x, x], -1), "--concat --axis=4 2x3x4x5x1:2x3x4x5x1_nstack"),
    (lambda x: torch.hstack([x, channels_last(2, 6, 4, 5)]), "--concat --stag=abx:axb 2x3x4x5:2x6x4x5_ncat"),
    (lambda x: torch.cat([channels_last(2, 6, 4, 5), x], 1), "--concat --stag=axb:abx --dtag=abx 2x6x4x5:2x3x4x5_ncat"),
    (lambda x: torch.cat([x, x.half()]), "# Not translated (1): sources of several types: cat"),
    (lambda x: x.half().sum(axis=(0, -1), keepdims=True), "--contract --sdt=f16 --axes=0+3 2x3x4x5_nsum"),
    (lambda x: x.bfloat16().mean(dtype=torch.float32), "--contract --sdt=bf16 --ddt=f32 --alg=mean --keepdims=false"),
    (lambda x: x.transpose(2, 3).amin(0, True), "--contract --stag=abdc --dtag=abx --alg=min --axes=0 2x3x5x4_namin"),
    (lambda x: x.max(1, True), "--contract --alg=max --axes=1 2x3x4x5_nmax  # without its indices"),
    (lambda x: x[..., :2].prod(1, True), "--contract --alg=prod --axes=1 2x3x4x2_nprod  # a sliced or broadcast"),
    (lambda x: (x > 0).any(1, True), "--contract --sdt=u8 --alg=any --axes=1 2x3x4x5_nany"),
    (lambda x: functional.normalize(x), "--contract --alg=l2 --axes=1 2x3x4x5_n"),
    (lambda x: torch.linalg.norm(x, 3, 1, True), "--contract --alg=norm_lp_sum --p=3 --axes=1 2x3x4x5_n"),
    (lambda x: functional.adaptive_avg_pool2d(x, 1), "--contract --alg=mean --axes=2+3 2x3x4x5_n"),
    (lambda x: functional.adaptive_avg_pool2d(x, (None, 1)), "--contract --alg=mean --axes=3 2x3x4x5_n"),
    (lambda x: functional.max_pool2d(x, (4, 5)), "--contract --alg=max --axes=2+3 2x3x4x5_n"),
    (
        lambda x: functional.local_response_norm(x, 4, k=2),
        "--lrn --dir=FWD_I --even=low mb2ic3ih4iw5ls4alpha0.0001k2_n",
    ),
    (lambda x: x.double().sum(), "# Not translated (1): data type float64: sum"),
    (lambda x: x.argmax(), "# Not translated (1): nnbench has no argmax: argmax"),
    (lambda x: x.var(1), "# Not translated (1): nnbench has no var: var"),
]


@pytest.mark.parametrize(("function", "expected"), CALLS, ids=range(len(CALLS)))
def test_a_call_is_translated_or_listed(function, expected):
    (line,) = lines(function, ones(2, 3, 4, 5))
    assert line.startswith(expected)


def test_elementwise_and_sliding_operators_are_no_reductions():
    def model(x):
        return torch.max(x, x), functional.avg_pool2d(x, 4), functional.adaptive_max_pool2d(x, 2)

    assert lines(model, ones(2, 3, 4, 5)) == []


@pytest.mark.parametrize(
    ("module", "inputs", "problem"),
    [
        (
            nn.GRU(5, 6, 2, False, True, bidirectional=True),
            [(3, 7, 5)],
            "--gru --dir=bi --with=none --gates=run --tag=ntc l2t7mb3sic6slc5",
        ),
        (nn.GRUCell(5, 6), [(3, 5), (3, 6)], "--gru --out=hn --gates=run l1t1mb3sic6slc5"),
        (nn.RNN(5, 6, nonlinearity="relu"), [(7, 3, 5), (1, 3, 6)], "--elman --act=relu l1t7mb3sic6slc5"),
    ],
)
def test_the_other_cells(module, inputs, problem):
    (line,) = nnbench.trace(module.eval(), *map(torch.ones, inputs)).splitlines()[1:]
    assert line.startswith(f"{problem}_n")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.LocalResponseNorm(3), nn.LocalResponseNorm(3), nn.AdaptiveAvgPool2d(1))
        self.cell = nn.LSTMCell(6, 4)
        self.gru = nn.GRU(4, 4)
        self.rnn = nn.RNNCell(4, 4)

    def forward(self, x, steps=1):
        x = self.features(x).flatten(1)
        states = [(torch.zeros(2, 4), torch.zeros(2, 4))]
        for _ in range(steps):
            states.append(self.cell(x, states[-1]))
        sequence, _ = self.gru(torch.stack([h for h, _ in states[1:]]))
        return self.rnn(sequence[-1])


def test_layers_are_named_and_counted_and_the_batch_runs(tmp_path):
    text = nnbench.trace(Net().eval(), channels_last(2, 6, 5, 5), steps=3)
    assert text.splitlines() == [
        "# Traced from Net",
        "--lrn --dir=FWD_I --tag=axb 'mb2ic6ih5ls3alpha0.0001_nfeatures.0*2'  # also features.1",
        "--contract --stag=axb --alg=mean --axes=2+3 2x6x5x5_nfeatures.2",
        "--lstm --out=hn+cn 'l1t1mb2sic4slc6_ncell*3'",
        "--concat --axis=0 1x2x4:1x2x4:1x2x4_nNet/stack",
        "--gru --with=bias --gates=run l1t3mb2sic4_ngru",
        "--elman --with=bias --out=hn l1t1mb2sic4_nrnn",
    ]
    (tmp_path / "batch").write_text(text)
    records = nnbench.run(["--impl=torch", f"--batch={tmp_path / 'batch'}"])
    assert [record.status for record in records] == ["PASSED"] * 6


def test_a_modules_name_stays_one_name(tmp_path):
    model = nn.Sequential()
    model.add_module("it's #1\n--reset", nn.LocalResponseNorm(3))
    (tmp_path / "batch").write_text(nnbench.trace(model, ones(1, 4, 3)))
    (job,) = parse_jobs([f"--batch={tmp_path / 'batch'}"])
    assert job.problem.name == "it's #1?--reset"


def test_autocast_gives_the_type_that_runs():
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.AdaptiveAvgPool2d(1))
    with torch.autocast("cpu", torch.bfloat16):
        assert lines(model, ones(2, 3, 4, 4)) == ["--contract --sdt=bf16 --alg=mean --axes=2+3 2x4x4x4_n1"]
        model(ones(2, 3, 4, 4)).sum().backward()
    assert model[0].weight.grad is not None


@pytest.mark.parametrize("model", [nn.LSTM(5, 8), nn.LSTMCell(5, 8)])
def test_autocast_reaches_into_an_lstm(model):
    with torch.autocast("cpu", torch.bfloat16):
        try:
            is_narrowed = model(ones(3, 5))[0].dtype == torch.bfloat16  # it depends on the processor
        except RuntimeError:
            pytest.skip("PyTorch has no LSTM under autocast on this processor")
        assert ("--dt=bf16" in lines(model, ones(3, 5))[0]) == is_narrowed


def test_a_compiled_model_is_traced_and_still_compiles():
    graphs = []
    model = torch.compile(lambda x: x.sum(), backend=lambda graph, _: graphs.append(graph) or graph)
    assert (lines(model, ones(3)), graphs) == (["--contract --keepdims=false 3_nsum"], [])
    model(ones(3))
    assert len(graphs) == 1


def test_control_flow_operators_are_listed():
    def model(x, flag):
        return torch.cond(flag, lambda x: x.sum(), lambda x: x.mean(), (x,))

    assert lines(model, ones(3), torch.tensor(True)) == [
        "# Not translated (1): what runs within cond is not traced: cond"
    ]


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(5, 4, max_norm=0.1)
        self.norm = nn.BatchNorm1d(4)
        self.scale = nn.Parameter(ones(4))
        self.cache = SimpleNamespace(rows=[])
        self.calls = 0

    def forward(self, tokens, fail):
        x = functional.dropout(self.norm(self.embedding(tokens)))
        self.scale.data = self.scale.data * 2
        self.cache.rows.append(x)
        self.calls += 1
        self.register_buffer("last", x)
        tokens.zero_().unsqueeze_(0)
        if fail:
            raise KeyError("the model's own error")
        return x.sum()


@pytest.mark.parametrize("fail", [False, True])
def test_the_model_and_its_inputs_stay_as_they_were(fail):
    model = Stateful()
    model.lock = threading.Lock()  # which cannot be copied
    tokens = torch.tensor([1, 2, 3])
    before = copy.deepcopy(model.state_dict())
    random_state = torch.get_rng_state()
    if fail:
        with pytest.raises(KeyError, match="own error"):
            nnbench.trace(model, tokens, fail)
    else:
        assert len(lines(model, tokens, fail)) == 1
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert (model.calls, model.cache.rows, model.training, tokens.tolist()) == (0, [], True, [1, 2, 3])
    assert torch.equal(torch.get_rng_state(), random_state)
    assert not nn.modules.module._global_forward_hooks
    (model.norm(model.embedding(tokens)) * model.scale).sum().backward()
    assert model.scale.grad is not None


def test_a_model_that_a_function_calls_stays_as_it_was():
    model = Stateful()
    assert lines(lambda: model(torch.tensor([1, 2]), False))[0].endswith("2x4_nStateful/sum")
    assert (model.calls, model.norm.num_batches_tracked) == (0, 0)


@pytest.mark.parametrize(("model", "message"), [("model.pt", "not a str"), (nn.LazyLinear(3), "run it once")])
def test_what_cannot_be_traced_is_refused(model, message):
    with pytest.raises(nnbench.UsageError, match=message):
        nnbench.trace(model, ones(2, 3))


def test_pytorch_is_loaded_only_for_a_trace():
    script = "import sys\nfrom nnbench import *\nassert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_model_in_training_mode_has_its_backward_passes():
    model = nn.Sequential(nn.Conv1d(4, 4, 1), nn.LocalResponseNorm(3), nn.GRU(5, 8))
    lrn, gru = "mb2ic4iw5ls3alpha0.0001_n1", "l1t2mb4sic8slc5_n2"

    def traced():
        return nnbench.trace(model, ones(2, 4, 5)).splitlines()[1:]

    inference = [f"--lrn --dir=FWD_I {lrn}", f"--gru --with=bias --gates=run {gru}"]
    training = [f"--lrn {lrn}", f"--lrn --dir=BWD_D {lrn}", f"--gru --with=bias --gates=run --prop=TRAIN {gru}"]
    assert traced() == training
    assert lines(model, ones(2, 4, 5)) == inference  # without gradients
    model[2].requires_grad_(False)
    assert traced() == [*training[:2], inference[1]]
    model.eval()
    assert traced() == inference


@pytest.mark.filterwarnings("ignore")  # PyTorch means to move its quantisation elsewhere
@pytest.mark.parametrize(
    ("module", "src", "qconfig", "expected"),
    [
        (
            nn.LSTM(5, 8, 2, bidirectional=True),
            ones(7, 3, 5),
            "default_dynamic_qconfig",
            "--lstm --dir=bi --with=bias --quant=dynamic --levels=128 l2t7mb3sic8slc5_n0",
        ),
        (
            nn.GRU(5, 8),
            pack_padded_sequence(ones(4, 2, 5), [4, 4]),
            "per_channel_dynamic_qconfig",
            "--gru --with=bias+lens --gates=run --quant=dynamic --scaling=per_oc --levels=128 l1t4mb2sic8slc5_n0",
        ),
        (
            nn.LSTMCell(5, 8),
            ones(3, 5),
            "default_dynamic_qconfig",
            "--lstm --with=bias --out=hn+cn --quant=dynamic --levels=128 l1t1mb3sic8slc5_n0",
        ),
        (nn.GRU(5, 8), ones(7, 3, 5), "float16_dynamic_qconfig", "# Not translated (1): weights that are packed as"),
        (nn.GRUCell(5, 8), ones(3, 5), "float16_dynamic_qconfig", "# Not translated (1): weights that are packed as"),
    ],
)
def test_a_dynamically_quantised_layer(module, src, qconfig, expected):
    from torch.ao import quantization

    model = quantization.quantize_dynamic(nn.Sequential(module), {"0": getattr(quantization, qconfig)})
    (line,) = lines(model, src)
    assert line.startswith(expected)
