"""A GPU's limits belong to the card on which they were measured."""

from types import SimpleNamespace

import pytest

from nnbench import Device, Engine
from nnbench.harness import limits
from nnbench.limits import Limits

CARDS = [Device("Iris", "gpu", hardware_id="iris"), Device("RTX", "gpu", hardware_id="rtx")]


@pytest.fixture(autouse=True)
def measured(tmp_path, monkeypatch):
    """The indices of the cards that have been measured. A card's launch time is its index."""
    indices = []

    def open_meter(impl, engine, timeout):
        def measure():
            indices.append(engine.index)
            return Limits({1: 1.0}, {1: 1.0}, {}, engine.index)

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
