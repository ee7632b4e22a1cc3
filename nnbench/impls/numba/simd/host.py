"""The instruction sets, registers and caches of the processor that Numba compiles for."""

import platform
from pathlib import Path

from numba import config
from numba.core.codegen import get_host_cpu_features

_features = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
FEATURES = frozenset(feature[1:] for feature in _features.split(",") if feature.startswith("+"))

X86 = platform.machine().lower() in ("x86_64", "amd64")
AVX512 = {"avx512f", "avx512bw", "avx512vl", "avx512dq"} <= FEATURES
AVX2 = "avx2" in FEATURES
ZEN_5 = {"sse4a", "avx512vp2intersect"} <= FEATURES  # no earlier processor of AMD's has both, and none of Intel's
CONVERTS_F16 = not X86 or "f16c" in FEATURES

LANES = 16 if AVX512 else 8 if AVX2 else 4  # of f32 in a vector register
REGISTERS = 32 if AVX512 or not X86 else 16
CACHE_LINE = 64
PAGE = 4096
F32_BYTES = 4
LINE_FLOATS = CACHE_LINE // F32_BYTES


def _cache_bytes(index: int, default: int) -> int:
    listing = Path(f"/sys/devices/system/cpu/cpu0/cache/index{index}/size")
    if not listing.exists():
        return default
    return int(listing.read_text().strip().removesuffix("K")) << 10


L1_BYTES = _cache_bytes(0, default=32 << 10)
L2_BYTES = _cache_bytes(2, default=1 << 20)  # the largest cache that a core has to itself
LLC_BYTES = _cache_bytes(3, default=32 << 20)  # the last-level cache, which the cores share
