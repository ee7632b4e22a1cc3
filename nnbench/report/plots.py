"""The geometry of the HTML page's plots. Both axes are logarithmic."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nnbench.record import Record
from nnbench.report.text import figure, label, show_time

Point = tuple[float, float]
Roof = tuple[str, list[Point]]  # a limit of the machine: its description and its line
# The frame, in the SVG's units.
LEFT = 56
RIGHT = 540
TOP = 12
BOTTOM = 300
MARGIN = 1.2  # no dot lies nearer to the frame than this factor
PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))


def with_prefix(value: float) -> str:
    for unit, prefix in PREFIXES:
        if value >= unit:
            return f"{value / unit:g}{prefix}"
    return f"{value:g}"


@dataclass(frozen=True)
class Axis:
    title: str
    low: int  # powers of ten
    high: int
    start: float
    end: float

    @classmethod
    def around(cls, title: str, values: Sequence[float], start: float, end: float) -> "Axis":
        low = math.floor(math.log10(min(values) / MARGIN))
        high = math.ceil(math.log10(max(values) * MARGIN))
        return cls(title, low, high, start, end)

    def at(self, value: float) -> float:
        share = (math.log10(value) - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        values = [10.0**power for power in range(self.low, self.high + 1)]
        return [(self.at(value), with_prefix(value)) for value in values]


class Dot(NamedTuple):
    point: Point
    impl: str
    text: str


class Plot(NamedTuple):
    title: str
    x: Axis
    y: Axis
    dots: list[Dot]
    roofs: list[Roof]


def traffic(record: Record) -> int:
    return record.input_bytes + record.output_bytes


def dot(record: Record, x: float, work: int, unit: str) -> Dot:
    assert record.median_ms
    rate = work / record.median_ms / 1e6
    text = f"{record.impl}, {record.driver} {label(record)}: {show_time(record.median_ms)}, {figure(rate)} {unit}"
    return Dot((x, rate), record.impl, text)


def roofline(records: Sequence[Record]) -> Plot:
    """A roof for each peak rate. Its slope is the best bandwidth that the device has at these problems' sizes."""
    dots = [dot(r, r.flops / traffic(r), r.flops, "GFLOP/s") for r in records]
    slopes: dict[tuple[str, float], float] = {}
    for r in records:
        if r.peak_flops and r.bandwidth:
            key = r.device, r.peak_flops / 1e9
            slopes[key] = max(slopes.get(key, 0), r.bandwidth / 1e9)
    ridges = [peak / slope for (_, peak), slope in slopes.items()]
    x = Axis.around("operations per byte", [d.point[0] for d in dots] + ridges, LEFT, RIGHT)
    first = 10.0**x.low
    last = 10.0**x.high
    roofs = [
        (
            f"{device}: {figure(peak)} GFLOP/s, {figure(slope)} GB/s",
            [(first, first * slope), (peak / slope, peak), (last, peak)],
        )
        for (device, peak), slope in slopes.items()
    ]
    return Plot("Roofline", x, rate_axis("GFLOP/s", dots, roofs), dots, roofs)


def bandwidth_plot(records: Sequence[Record]) -> Plot:
    """Kernels without matrix products have a roof too: the bandwidth measured at their size."""
    dots = [dot(r, traffic(r), traffic(r), "GB/s") for r in records]
    limits: dict[str, dict[float, float]] = {}
    for r in records:
        if r.bandwidth:
            by_size = limits.setdefault(r.device, {})
            by_size[traffic(r)] = max(by_size.get(traffic(r), 0), r.bandwidth / 1e9)
    roofs = [(f"{device}: measured bandwidth", sorted(by_size.items())) for device, by_size in limits.items()]
    x = Axis.around("bytes read and written", [d.point[0] for d in dots], LEFT, RIGHT)
    return Plot("Memory roofline", x, rate_axis("GB/s", dots, roofs), dots, roofs)


def rate_axis(unit: str, dots: list[Dot], roofs: list[Roof]) -> Axis:
    points = [dot.point for dot in dots] + [point for _, line in roofs for point in line]
    return Axis.around(unit, [y for _, y in points], BOTTOM, TOP)


def plots(records: Sequence[Record]) -> list[Plot]:
    timed = [record for record in records if record.median_ms and traffic(record) and not record.failed_or_known]
    with_products = [record for record in timed if record.flops]
    without_products = [record for record in timed if not record.flops]
    found = []
    if with_products:
        found.append(roofline(with_products))
    if without_products:
        found.append(bandwidth_plot(without_products))
    return found
