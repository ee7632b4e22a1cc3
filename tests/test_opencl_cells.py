"""The GRU and the Elman network on each route of the OpenCL kernels, on a CPU device."""

import pytest
from lstm_routes import FMA, MMA, ONLY_RESIDENT, ONLY_STREAMED, WGMMA, check_route

EVERY_OPTION = """
--gru --lbr=true,false --dir=bi --with=bias+h0+lens+attention --gates=run --clip=2 l2t3mb7sic70slc33
--gru --lbr=true,false --dir=bisum --with=none --act=hardsigmoid+relu --tag=fyxb --wtag=ldigo t3mb2sic17
--elman --dir=bi --with=bias+h0+lens --act=tanh,relu,leakyrelu:0.9 --rev-out=step l2t3mb7sic70slc33
--elman --out=hn t1mb2sic90dhc35
""".strip()


@pytest.mark.parametrize("stepwise", [0, 1])
def test_every_option_on_vector_units(tmp_path, stepwise):
    check_route(tmp_path, "vector", EVERY_OPTION, lstm_vector={"STEPWISE": stepwise})


@pytest.mark.parametrize(
    ("text", "fused"),
    [
        ("--gru --lbr=false --dt=bf16 --dir=bi --with=bias+h0+lens+attention t6mb7sic40slc70", 1),
        ("--gru --with=bias+h0+lens t6mb5sic40", 0),
        ("--elman --dir=rev --with=bias+h0+lens --tag=fyxb t6mb5sic41", 0),
    ],
)
def test_solo_recurrence(tmp_path, text, fused):
    check_route(tmp_path, "solo:mma", text, lstm=MMA, lstm_recurrence={"RESIDENT": 0, "STREAMED": 0, "FUSED": fused})


@pytest.mark.parametrize(
    ("product", "lstm", "text", "knobs"),
    [
        ("mma", MMA, "--gru --lbr=false --dir=bi --with=bias+h0+lens t3mb11sic40slc70", {"FUSED": 1, "WARPS": 4}),
        ("mma", MMA, "--elman --dt=f16 --act=relu --with=bias+h0+lens t3mb11sic131", {"FUSED": 0, "WARPS": 4}),
        ("fma", FMA, "--gru --dir=rev --with=bias+h0+lens+attention t3mb5sic40", {"FUSED": 0, "WARPS": 2}),
        ("fma", FMA, "--elman --dt=bf16 --dir=bi --tag=fyxb t3mb5sic41slc9", {"FUSED": 1, "WARPS": 2}),
    ],
)
def test_resident_recurrence(tmp_path, product, lstm, text, knobs):
    check_route(tmp_path, f"resident:{product}:stepwise", text, lstm=lstm, lstm_recurrence=ONLY_RESIDENT | knobs)


@pytest.mark.parametrize(
    ("product", "lstm", "text", "knobs"),
    [
        ("wgmma", WGMMA, "--gru --lbr=false --with=bias+h0+lens t3mb67sic40", {"FUSED": 0, "TEAMS": 1}),
        ("mma", MMA, "--elman --dt=f16 --dir=bi --with=bias+h0+lens t3mb37sic131", {"FUSED": 1, "TILE_ROWS": 32}),
        ("fma", FMA, "--gru --dt=bf16 --dir=bi --with=bias+h0+attention t3mb37sic40", {"FUSED": 1, "TILE_ROWS": 32}),
    ],
)
def test_streamed_recurrence(tmp_path, product, lstm, text, knobs):
    check_route(tmp_path, f"streamed:{product}:stepwise", text, lstm=lstm, lstm_recurrence=ONLY_STREAMED | knobs)
