"""The OpenCL kernels of training on a CPU device, which runs the GPU's recurrences and tiles too."""

import pytest
from lstm_routes import (
    FMA,
    MMA,
    ONLY_RESIDENT,
    ONLY_STREAMED,
    TRAINING_OPTIONS,
    WGMMA,
    check_route,
    check_route_for_races,
    training_route,
)


@pytest.mark.parametrize("stepwise", [0, 1])
def test_every_option_on_vector_units(tmp_path, stepwise):
    route = training_route("vector", "vector", "vector")
    check_route(tmp_path, route, TRAINING_OPTIONS, "--fill=random,special", lstm_vector={"STEPWISE": stepwise})


@pytest.mark.parametrize(
    ("kernel", "product", "lstm", "parts", "text"),
    [
        ("resident", "fma", FMA, 1, "--gru --prop=TRAIN --lbr=false --with=bias+h0+lens+attention t3mb5sic20slc9"),
        ("streamed", "fma", FMA, 1, "--elman --prop=BWD_DW --dir=bi t2mb35sic40"),
        (
            "resident",
            "mma",
            MMA,
            1,
            "--prop=TRAIN --dt=bf16 --grads=add --with=h0+c0+peep+proj+lens t3mb11sic9dhc20dic9",
        ),
        ("streamed", "wgmma", WGMMA, 4, "--prop=TRAIN --dt=f16 --dir=bi t2mb67sic20"),
    ],
)
def test_the_recurrences_of_a_gpu(tmp_path, kernel, product, lstm, parts, text):
    only = ONLY_RESIDENT if kernel == "resident" else ONLY_STREAMED
    recurrence = f"{kernel}:{product}:stepwise"
    route = training_route(recurrence, recurrence, product)
    backward = only | {"K_PARTS": parts}
    check_route(tmp_path, route, text, "--fill=random,special", lstm=lstm, lstm_recurrence=only, lstm_backward=backward)


def test_oclgrind_finds_no_race(tmp_path):
    recurrence = "resident:fma:stepwise"
    knobs = {"lstm_recurrence": ONLY_RESIDENT, "lstm_backward": ONLY_RESIDENT}
    text = "--prop=TRAIN --with=bias+h0+c0+lens t2mb3sic5"
    check_route_for_races(tmp_path, training_route(recurrence, recurrence, "fma"), text, 128, lstm=FMA, **knobs)
