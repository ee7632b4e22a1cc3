"""How the GPU's kernels would divide their work on a large card, which needs no card."""

from types import SimpleNamespace

import pytest

from nnbench.impls.opencl.concat.copy import Copy, Source
from nnbench.impls.opencl.concat.table import choose_loops
from nnbench.impls.opencl.contract import make_schedule
from nnbench.impls.opencl.contract.nest import make_nest
from nnbench.impls.opencl.groups import even_group
from nnbench.impls.opencl.knobs import Knobs
from nnbench.script.expand import parse_jobs

UNITS = 132


def card(trial=None, max_group_size=1024):
    knobs = Knobs("gpu", "nvidia", "Card", trial)
    return SimpleNamespace(knobs=knobs, ptx=90, compute_units=UNITS, max_group_size=max_group_size, lanes=1)


def schedule_of(text, device):
    problem = parse_jobs(["--contract", *text.split()])[0].problem
    layout = problem.tensors["src"].layout
    return make_schedule(problem, make_nest(layout, problem.axes, reads_padding=False), layout.size, device)


@pytest.mark.parametrize(
    ("text", "is_split"),
    [
        ("--axes=1 4096x256", False),
        ("--axes=0 64x4096", False),
        ("--axes=1 4x2048", False),
        ("--axes=1 4x1000000", True),
        ("--dt=u8 --alg=max --axes=1 32x131040", True),
        ("--stag=nhwc --axes=0+2+3 37x23x64x8", True),
    ],
)
def test_only_few_long_outputs_are_split_and_then_need_no_second_launch(text, is_split):
    schedule = schedule_of(text, card())
    assert (schedule.splits > 1, schedule.last_split_combines(card())) == (is_split, is_split)


def test_a_tuned_knob_binds_the_planner():
    schedule = schedule_of("--axes=1 4x1000000", card({"contract": {"GROUP": 1024, "SPLIT_FROM": 1024}}))
    assert (schedule.group, schedule.splits) == (1024, 1)


def test_the_planner_keeps_to_the_devices_groups():
    assert schedule_of("--axes=1 100x20000", card(max_group_size=64)).group == 64


@pytest.mark.parametrize(
    ("most", "items", "group"),
    [(512, 10, 128), (512, UNITS * 300, 320), (512, UNITS * 600, 320), (512, 10**8, 512), (64, 10, 64), (1, 999, 1)],
)
def test_few_groups_shrink_until_each_unit_has_as_many(most, items, group):
    assert even_group(card(), most, items) == group


def test_a_tuned_groups_totals_fit_in_local_memory():
    schedule = schedule_of("--dt=s8 --alg=prod --axes=0 256x131072", card({"contract": {"GROUP": 1024}}))
    assert 8 * schedule.group * schedule.results_per_output <= 32 << 10


def test_lines_run_along_the_pixels_of_a_block_even_if_the_batch_is_longer():
    problem = parse_jobs(["--concat", "--stag=nChw16c", "256x15x7x7:256x10x7x7"])[0].problem
    sources = [Source(spec.layout) for spec in problem.inputs.values()]
    along, batch = choose_loops(Copy(None, "f32", sources, None, "f32", problem.tensors["dst"].layout, axis=1))
    assert (along.extent, batch.extent) == (49, 256)
