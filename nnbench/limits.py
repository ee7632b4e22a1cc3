"""What a device can do at best. An implementation's module `limits` measures it with `measure(device)`."""

import math
from bisect import bisect
from dataclasses import dataclass

# The bytes touched: 16 KiB to 512 MiB, in two steps an octave where caches end, and in four where Hopper's does.
OCTAVES = [1 << power for power in range(14, 30)]
WORKING_SETS = tuple(sorted([*OCTAVES, *(3 << power for power in range(16, 27)), 40 << 20, 56 << 20]))


@dataclass(frozen=True)
class Limits:
    read: dict[int, float]  # bytes per second of a plain read, by working set
    copy: dict[int, float]  # bytes per second, read and written, of the fastest copy, by working set
    peak: dict[str, float]  # operations per second of a matrix product with f32 or s32 sums, by type
    launch: float  # seconds for an empty kernel, timed as any other
    vector: float  # operations per second of the vector units' f32 FMAs, each of which counts as two
    measurements: int = 1  # of which these figures are the best

    def best_with(self, other: "Limits") -> "Limits":
        return Limits(
            {size: max(rate, other.read[size]) for size, rate in self.read.items()},
            {size: max(rate, other.copy[size]) for size, rate in self.copy.items()},
            {type: max(rate, other.peak[type]) for type, rate in self.peak.items()},
            min(self.launch, other.launch),
            max(self.vector, other.vector),
            self.measurements + other.measurements,
        )

    def bandwidth(self, read_bytes: int, written_bytes: int) -> float:
        """No kernel reads faster than a read, copies faster than a copy, or moves its bytes faster than both."""
        total = max(1, read_bytes + written_bytes)
        read = rate_at(self.read, total)
        copy = rate_at(self.copy, total)
        copied_bytes = 2 * min(read_bytes, written_bytes)
        return total / max(read_bytes / read, copied_bytes / copy, total / max(read, copy))


def rate_at(rates: dict[int, float], size: int) -> float:
    """Interpolated over the logarithm of the size."""
    sizes = sorted(rates)
    above = bisect(sizes, size)
    if above in (0, len(sizes)):
        return rates[sizes[min(above, len(sizes) - 1)]]
    low, high = sizes[above - 1 : above + 1]
    return rates[low] + (rates[high] - rates[low]) * math.log(size / low) / math.log(high / low)
