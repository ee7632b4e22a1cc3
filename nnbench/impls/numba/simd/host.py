"""What the processor that Numba compiles for can do."""

import platform
from pathlib import Path

from numba import config
from numba.core.codegen import get_host_cpu_features

_features = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
FEATURES = frozenset(feature[1:] for feature in _features.split(",") if feature.startswith("+"))

X86 = platform.machine().lower() in ("x86_64", "amd64")
AVX512 = {"avx512f", "avx512bw", "avx512vl", "avx512dq"} <= FEATURES
AVX2 = "avx2" in FEATURES
CONVERTS_F16 = not X86 or "f16c" in FEATURES

LANES = 16 if AVX512 else 8 if AVX2 else 4  # of f32 in a register; LLVM spreads a wider Value over several
REGISTERS = 32 if AVX512 or not X86 else 16
CACHE_LINE = 64


def _cache_size(index: int, usual: int) -> int:
    listing = Path(f"/sys/devices/system/cpu/cpu0/cache/index{index}/size")
    return int(listing.read_text().strip().removesuffix("K")) << 10 if listing.exists() else usual


CORE_CACHE = _cache_size(2, 1 << 20)  # bytes in the largest cache that a core has to itself
LAST_CACHE = _cache_size(3, 32 << 20)
