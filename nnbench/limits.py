"""What a device can do at best. An implementation's module `limits` measures it with `measure(device)`."""

import math
from bisect import bisect
from dataclasses import dataclass

WORKING_SETS = tuple(sorted([*(1 << power for power in range(14, 30)), *(3 << power for power in range(20, 26))]))
# The bytes touched: 16 KiB to 512 MiB, in finer steps where the last cache ends.


@dataclass(frozen=True)
class Limits:
    read: dict[int, float]  # bytes per second of a plain read, by working set
    copy: dict[int, float]  # bytes per second, read and written, of the fastest copy, by working set
    peak: dict[str, float]  # operations per second of a matrix product with f32 sums, by type
    launch: float  # seconds for an empty kernel, timed as any other

    def bandwidth(self, read_bytes: int, written_bytes: int) -> float:
        """Of a kernel that copies as much as it can of its traffic, and only reads the rest."""
        total = max(1, read_bytes + written_bytes)
        copied = min(total, 2 * written_bytes)
        return total / (copied / rate_at(self.copy, total) + (total - copied) / rate_at(self.read, total))


def rate_at(rates: dict[int, float], size: int) -> float:
    """Interpolated over the logarithm of the size."""
    sizes = sorted(rates)
    above = bisect(sizes, size)
    if above in (0, len(sizes)):
        return rates[sizes[min(above, len(sizes) - 1)]]
    low, high = sizes[above - 1 : above + 1]
    return rates[low] + (rates[high] - rates[low]) * math.log(size / low) / math.log(high / low)
