"""The OpenCL kernels of int8 cells on a CPU device, which runs the GPU's tiles too."""

import pytest
from lstm_routes import FMA, INT8_OPTIONS, MMA, WGMMA, check_cancelling_sums, check_route, check_route_for_races

from nnbench import Engine

ONE_TILE = {"TILE_ROWS": 32, "COLUMNS": 32, "OWN_ROWS": 2}  # so that all products share a program


@pytest.mark.parametrize("stepwise", [0, 1])
def test_every_option_on_vector_units(tmp_path, stepwise):
    text = f"{INT8_OPTIONS}\n--lstm --quant=static,dynamic --dir=bisum t0mb2sic3 t2mb0sic3"
    check_route(tmp_path, "int8:vector", text, lstm_vector={"STEPWISE": stepwise})


def test_every_option_on_tiles(tmp_path):
    check_route(tmp_path, "int8:fma", INT8_OPTIONS, lstm=FMA, lstm_inputs=ONE_TILE)


def test_hopper_takes_the_tensor_cores_of_the_level_below_whatever_the_bound_of_h(tmp_path):
    text = "--quant=static,dynamic --dir=bi --act=sigmoid+relu+relu t2mb35sic40slc70"
    check_route(tmp_path, "int8:mma", text, lstm=WGMMA, lstm_inputs=ONE_TILE)


@pytest.mark.parametrize(("route", "knobs"), [("int8:vector", {}), ("int8:fma", FMA), ("int8:mma", MMA)])
def test_long_sums_are_exact(route, knobs):
    from nnbench.impls.opencl import open_device

    setting = [*(("lstm", *knob) for knob in knobs.items()), *(("lstm_inputs", *knob) for knob in ONE_TILE.items())]
    check_cancelling_sums(open_device(Engine("cpu")).trying(setting), route)


# Oclgrind has no AVX2, so its vector route has the portable products.
@pytest.mark.parametrize(("route", "vector"), [("int8:fma", 0), ("int8:vector", 1)])
def test_oclgrind_finds_no_race(tmp_path, route, vector):
    text = """
--quant=dynamic --dir=rev --with=bias+h0+lens t2mb9sic3
--quant=static --with=bias+proj t2mb2sic3slc3dhc17dic3
""".strip()
    check_route_for_races(tmp_path, route, text, 32, lstm={"VECTOR": vector}, lstm_vector={"STEPWISE": 1})


@pytest.mark.parametrize(
    ("product", "registers", "max_items"), [("mma", 255, 1024), ("fma", 128, 256), ("fma", 64, 32)]
)
def test_every_product_has_tiles_that_cover_it(product, registers, max_items):
    from nnbench.impls.opencl.int8.tiles import tile_plans
    from nnbench.impls.opencl.recurrent.target import Target

    target = Target(product, 8, 32 << 10, max_items, registers, may_wait=False, has_ptx=product == "mma")
    plans = list(tile_plans(target, directions=2, rows=131, columns=384, depth=70))
    assert plans
    for plan in plans:
        assert plan.items <= max_items and plan.padded.rows >= 131
        assert plan.groups[0] * plan.tile_rows * plan.defines["COLUMNS"] == plan.padded.rows * 384
