"""The limits are floors, and a GPU's belong to the card on which they were measured."""

from types import SimpleNamespace

import pytest

from nnbench import Device, Engine
from nnbench.drivers.lrn.problem import Lrn
from nnbench.drivers.lstm.problem import Lstm
from nnbench.errors import UsageError
from nnbench.harness import limits
from nnbench.limits import Limits
from nnbench.result import Work

CARDS = [Device("Iris", "gpu", hardware_id="iris"), Device("RTX", "gpu", hardware_id="rtx")]


@pytest.fixture(autouse=True)
def measured(tmp_path, monkeypatch):
    """The indices of the cards that have been measured. A card's launch time is its index."""
    indices = []

    def open_meter(impl, engine, timeout):
        def measure():
            indices.append(engine.index)
            return Limits({1: 1.0}, {1: 1.0}, {}, engine.index, 1.0)

        identity = SimpleNamespace(device=CARDS[engine.index])
        return SimpleNamespace(identity=identity, measure_limits=measure, close=lambda: None)

    monkeypatch.setenv("NNBENCH_CACHE", str(tmp_path))
    monkeypatch.setattr(limits, "open_meter", open_meter)
    monkeypatch.setattr(limits, "device_limits", limits.device_limits.__wrapped__)
    return indices


def test_they_are_kept_by_the_card_and_not_by_what_a_plug_in_calls_it(measured):
    found = [limits.limits_for(Device("RTX", "gpu"), Engine("gpu", index), 1).launch for index in (0, 1, 0, 1)]
    assert (found, measured) == ([0, 1, 0, 1], [0, 1])


def test_another_cards_are_not_used():
    assert limits.limits_for(CARDS[1], Engine("gpu", 0), 1) is None
    assert limits.limits_for(CARDS[1], Engine("gpu", 1), 1).launch == 1


def test_what_other_probes_measured_is_not_used(measured, tmp_path, monkeypatch):
    probes = tmp_path / "impls" / "opencl" / "limits.cl"
    probes.parent.mkdir(parents=True)
    monkeypatch.setattr(limits, "PACKAGE", tmp_path)
    for code in "old", "old", "new":
        probes.write_text(code)
        limits.limits_for(CARDS[0], Engine("gpu", 0), 1)
    assert measured == [0, 0]


@pytest.mark.parametrize(
    ("read", "copy", "read_bytes", "written_bytes", "seconds"),
    [(10, 8, 40, 0, 4), (10, 8, 40, 40, 10), (10, 8, 80, 20, 10), (10, 20, 40, 40, 4), (10, 20, 80, 40, 8)],
)
def test_reads_and_writes_may_overlap(read, copy, read_bytes, written_bytes, seconds):
    bandwidth = Limits({1: read}, {1: copy}, {}, 0, 1).bandwidth(read_bytes, written_bytes)
    assert (read_bytes + written_bytes) / bandwidth == pytest.approx(seconds)


@pytest.mark.parametrize(("direction", "beta", "each"), [("FWD_I", 0.5, 4), ("FWD_I", 0.75, 6), ("BWD_D", 0.75, 9)])
def test_arithmetic_limits_an_lrn_where_memory_is_fast(direction, beta, each):
    machine = Limits({1: 1e9}, {1: 1e9}, {}, 0, vector=2)
    share = limits.limit_share(Lrn(dir=direction, mb=2, ic=5, beta=beta), Work(0, 40, 40), machine, seconds=100)
    assert (share.limit_by, share.limit_share) == ("arithmetic", pytest.approx(each / 10))


@pytest.mark.parametrize(("quant", "peak"), [("none", 2), ("static", 8), ("dynamic", 8)])
def test_only_int8_problems_have_the_peak_of_bytes(quant, peak):
    machine = Limits({1: 1e9}, {1: 1e9}, {"f32": 2, "s8": 8}, 0, vector=2)
    problem = Lstm(quant=quant, sic=3, slc=3, dhc=3, dic=3)
    work = Work(400, 4, 4)
    assert limits.limit_share(problem, work, machine, seconds=400).limit_share == 1 / peak
    assert limits.impossible_seconds(problem, work, machine, CARDS[0]) == 400 / peak / limits.COMPUTE_MARGIN


def test_beaten_limits_of_a_cpu_keep_the_best_of_a_few_measurements(monkeypatch):
    spells = iter([(2.0, 5.0), (4.0, 3.0), (3.0, 6.0), (9.0, 9.0)])

    def measure(timeout):
        read, copy = next(spells)
        return Limits({1: read}, {1: copy}, {"f32": read}, 1 / read, copy)

    def current():
        return limits.limits_for(Device("CPU", "cpu"), Engine(), 1)

    monkeypatch.setattr(limits, "measure_cpu", measure)
    monkeypatch.setattr(limits, "remeasured", {})
    for _ in range(5):
        limits.raised_cpu_limits(current(), 1)
    best = Limits({1: 4.0}, {1: 6.0}, {"f32": 4.0}, 1 / 4, 6.0, measurements=3)
    assert current() == best
    limits.remeasured.clear()  # as in a later run
    assert current() == best


def test_a_meter_that_fails_is_not_tried_again_and_newer_limits_are_kept(monkeypatch):
    attempts = []

    def fail(timeout):
        attempts.append(timeout)
        raise UsageError("no meter")

    monkeypatch.setattr(limits, "measure_cpu", fail)
    monkeypatch.setattr(limits, "remeasured", {})
    beaten = Limits({1: 1.0}, {1: 1.0}, {}, 1.0, 1.0)
    limits.raised_cpu_limits(limits.raised_cpu_limits(beaten, 1), 1)
    newer = limits.kept_or_measured(limits.cpu_limits_path(), lambda: beaten.best_with(beaten), again=True)
    assert (limits.raised_cpu_limits(beaten, 1), len(attempts)) == (newer, 1)
