"""NNBENCH_OPENCL_LEVEL, NNBENCH_OPENCL_UNITS, and the limits that our kernels keep to."""

import pytest

from nnbench import Engine, UsageError
from nnbench.impls.opencl import open_device
from nnbench.impls.opencl.levels import level_for


@pytest.mark.parametrize(
    ("allowed", "expected"),
    [
        ("", ["plain", "plain", "sm80", "sm80", "sm90", "sm80"]),
        ("sm80", ["plain", "plain", "sm80", "sm80", "sm80", "sm80"]),
        ("plain", ["plain"] * 6),
    ],
)
def test_a_level_is_the_lesser_of_the_cards_and_the_variables(monkeypatch, allowed, expected):
    monkeypatch.setenv("NNBENCH_OPENCL_LEVEL", allowed)
    assert [level_for(capability).name for capability in (0, 75, 80, 89, 90, 120)] == expected


def test_a_device_keeps_to_the_variables_and_tells_them(monkeypatch):
    monkeypatch.setenv("NNBENCH_OPENCL_LEVEL", "plain")
    monkeypatch.setenv("NNBENCH_OPENCL_UNITS", "1")
    device = open_device(Engine())
    assert (device.level, device.versions["level"], device.ptx, device.compute_units) == ("plain", "plain", 0, 1)
    assert device.max_group_size <= 256
    assert device.local_bytes <= 32 << 10


@pytest.mark.parametrize("setting", ["NNBENCH_OPENCL_LEVEL=sm70", "NNBENCH_OPENCL_UNITS=0", "NNBENCH_OPENCL_LAUNCH=1"])
def test_a_bad_value_is_refused_by_name(monkeypatch, setting):
    monkeypatch.setenv(*setting.split("="))
    with pytest.raises(UsageError, match=f"{setting}: expected"):
        open_device(Engine())
