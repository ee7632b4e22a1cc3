"""The vector layer against NumPy. test_other_instruction_sets runs this file again for narrower processors."""

import ctypes
import mmap
import operator
import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from numba.core.ccallback import CFunc

from nnbench.impls.numba.compiler import OPTIONS
from nnbench.impls.numba.contract import operations
from nnbench.impls.numba.simd import conversions, memory, powers, shuffles
from nnbench.impls.numba.simd.arithmetic import at_least, at_most, splat
from nnbench.impls.numba.simd.control import branch, for_range, switch
from nnbench.impls.numba.simd.host import AVX2, AVX512, PAGE
from nnbench.impls.numba.simd.memory import Variable, load, pointer_to, store
from nnbench.impls.numba.simd.tracing import traced
from nnbench.tensors.arrays import DTYPES, convert

LANES = 16
# AVX-512 without its conversions to bf16, and with a slow square root.
SKYLAKE = {
    "NUMBA_CPU_NAME": "skylake-avx512",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+f16c,+avx512f,+avx512bw,+avx512vl,+avx512dq",
}
ELEMENTS = {dtype: name for name, dtype in DTYPES.items()}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def compile_traced(body, source_type="f32", target_type="f32"):
    """Compile `body(source, target, number)`, which takes two Pointers and an s64."""

    @traced
    def with_pointers(source, target, number):
        body(pointer_to(source, source_type), pointer_to(target, target_type), number)

    def kernel(source, target, number):
        with_pointers(source, target, number)

    function = CFunc(kernel, ((numba.int64,) * 3, numba.void), {}, OPTIONS)
    function.compile()

    def run(source, target, number=0):
        function.ctypes(source.ctypes.data, target.ctypes.data, number)
        return target

    return run


def elementwise(function, values, target_type="f32"):
    """Apply a function of a vector to an array, which the vector has the type of."""
    source_type = ELEMENTS[values.dtype]

    def body(source, target, count):
        for_range(0, count, LANES, lambda i: store(target + i, function(load(source + i, LANES, source_type))))

    padded = np.resize(values, len(values) + LANES)
    results = np.empty(len(padded), DTYPES[target_type])
    return compile_traced(body, source_type, target_type)(padded, results, len(values))[: len(values)]


def assert_same_numbers(got, wanted):
    """NaNs may differ in their payload, but zeros not in their sign."""
    got, wanted = got.astype(np.float64), wanted.astype(np.float64)
    np.testing.assert_array_equal(got, wanted)
    assert np.array_equal(np.signbit(got)[got == 0], np.signbit(wanted)[wanted == 0])


def ulps(got, exact):
    return np.max(np.abs(got - exact) / np.spacing(np.abs(exact).astype(np.float32)))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("type", ["f16", "bf16"])
def test_every_16_bit_float_widens_exactly(type):
    values = np.arange(1 << 16, dtype=np.uint16).view(DTYPES[type])
    assert_same_numbers(elementwise(lambda x: conversions.convert(x, "f32"), values), values)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("type", ["f16", "bf16", "s32", "s8", "u8"])
def test_narrowing_rounds_to_even_and_saturates(type):
    # The high bits take every value, so this has the ties of all three formats, their neighbours, and all specials.
    ties = np.arange(1 << 20, dtype=np.uint32) << 12
    values = np.concatenate([ties - 1, ties, ties + 1]).view(np.float32)
    assert_same_numbers(elementwise(lambda x: x, values, type), convert(values, type))


@pytest.mark.parametrize(("source", "type"), [(np.int32, "s8"), (np.int32, "u8"), (np.int8, "u8"), (np.uint8, "s8")])
def test_integers_saturate(source, type):
    values = np.append(np.arange(-511, 511), [-(2**31), 2**31 - 1]).astype(source)
    assert_same_numbers(elementwise(lambda x: x, values, type), convert(values.astype(np.float64), type))


def test_exp2_and_log2_keep_their_stated_accuracy(rng):
    x = rng.uniform(-126, 127, 100_000).astype(np.float32)
    assert ulps(elementwise(powers.exp2, x), np.exp2(x.astype(np.float64))) <= 2
    x = np.concatenate([np.exp2(x), rng.uniform(0.5, 2, 100_000).astype(np.float32)])
    assert ulps(elementwise(powers.log2, x), np.log2(x.astype(np.float64))) <= 3


def test_exp2_and_log2_at_the_ends():
    specials = np.array([-np.inf, -200, 0, 200, np.inf, np.nan], np.float32)
    np.testing.assert_array_equal(elementwise(powers.exp2, specials), [0, 0, 1, np.inf, np.inf, np.nan])
    specials = np.array([0, 1, np.inf, np.nan], np.float32)
    np.testing.assert_array_equal(elementwise(powers.log2, specials), [-np.inf, 0, np.inf, np.nan])


@pytest.mark.parametrize(("quarters", "which", "exponent"), [(2, 0, -0.5), (3, 0, -0.75), (4, 0, -1), (3, 1, -1)])
def test_inverse_powers_keep_their_stated_accuracy(rng, quarters, which, exponent):
    x = np.append(np.exp2(rng.uniform(-120, 120, 100_000)), [np.inf, np.nan]).astype(np.float32)
    got = elementwise(lambda x: powers.inverse_powers(x, splat(1, LANES), quarters)[which], x)
    assert ulps(got[:-2], x[:-2].astype(np.float64) ** exponent) <= 6
    np.testing.assert_array_equal(got[-2:], [0, np.nan])


@pytest.mark.parametrize("exponent", [-0.625, 3, 200])
def test_a_power_keeps_to_the_contract(rng, exponent):
    x = np.exp2(rng.uniform(-1, 1, 100_000) ** 5 * 120 / max(1, exponent))
    x = np.append(x, [1, 0, np.inf, np.nan]).astype(np.float32)
    got = elementwise(lambda x: powers.power(x, exponent), x)
    exact = x[:-4].astype(np.float64) ** exponent
    assert np.all(np.abs(got[:-4] / exact - 1) <= (32 + 4 * np.abs(np.log(exact))) * 2.0**-24)
    np.testing.assert_array_equal(got[-4:], [1, 0, np.inf, np.nan] if exponent > 0 else [1, np.inf, 0, np.nan])


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_computed_result_rounds_to_even():
    ties = np.arange(1 << 17, dtype=np.uint32) << 15
    values = np.concatenate([ties - 1, ties, ties + 1]).view(np.float32)
    values = np.append(values[np.abs(values) >= 2.0**-126], np.float32(np.nan))
    got = elementwise(lambda x: conversions.convert_computed(x, "bf16"), values, "bf16")
    assert_same_numbers(got, convert(values, "bf16"))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(("type", "alg"), [("f16", "max"), ("f16", "min"), ("bf16", "max"), ("bf16", "min")])
def test_keys_order_every_16_bit_float_and_let_each_nan_win(type, alg):
    operation = operations.Operation("key", alg, "s16")
    finish = operations.Finish(type, operations.key_shift(operation, type))
    values = np.arange(1 << 16, dtype=np.uint16).view(DTYPES[type])
    keys = elementwise(lambda x: operations.apply_map(operation, x, 0), values, "s32")
    decoded = elementwise(lambda x: operations.decode(finish, x.cast("s16")), keys, type)
    assert decoded.tobytes() == values.tobytes()
    ordered = values[keys.argsort()].astype(np.float64)
    numbers = np.sort(ordered[~np.isnan(ordered)])
    np.testing.assert_array_equal(ordered[: len(numbers)] if alg == "max" else ordered[-len(numbers) :], numbers)


def test_a_clamp_keeps_a_nan():
    values = np.array([-3, 0.5, 3, np.nan], np.float32)
    np.testing.assert_array_equal(elementwise(lambda x: at_most(at_least(x, -1), 1), values), [-1, 0.5, 1, np.nan])


@pytest.mark.parametrize(("type", "width", "height"), [("f32", 16, 4), ("s8", 4, 4), ("s8", 32, 16), ("f16", 16, 8)])
def test_transpose(rng, type, width, height):
    def body(source, target, _):
        rows = [load(source + row * height, height, type) for row in range(width)]
        for index, column in enumerate(shuffles.transpose(rows, lambda vector: vector, type)):
            store(target + index * width, column)

    matrix = rng.integers(-100, 100, (width, height)).astype(DTYPES[type])
    assert np.array_equal(compile_traced(body, type, type)(matrix, np.empty((height, width), matrix.dtype)), matrix.T)


def test_horizontal_reductions(rng):
    def body(source, target, _):
        rows = [load(source + row * LANES, LANES) for row in range(LANES)]
        store(target, shuffles.reduce_each(rows, operator.add))
        store(target + LANES, shuffles.reduce_lanes(rows[3], operator.add))

    matrix = rng.integers(0, 1000, (LANES, LANES)).astype(np.float32)
    sums = compile_traced(body)(matrix, np.empty(LANES + 1, np.float32))
    assert sums.tolist() == [*matrix.sum(1), matrix[3].sum()]


@pytest.mark.parametrize("type", ["f32", "s8"])
def test_masked_accesses_stop_at_a_page_that_cannot_be_read(type):
    def body(source, target, count):
        memory.store_masked(target, memory.load_masked(source, count, LANES), count)
        store(target + 2 * LANES, memory.load_masked(source, count, LANES))

    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    assert mmap.PAGESIZE % PAGE == 0
    second_page = ctypes.c_void_p(pages.ctypes.data + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(second_page, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    source = pages[: mmap.PAGESIZE].view(DTYPES[type])[-LANES:]
    source[:] = np.arange(1, LANES + 1)
    copy = compile_traced(body, type, type)
    for count in range(1, LANES + 1):
        tail = source[-count:].tolist()
        target = copy(source[-count:], np.full(3 * LANES, -1, DTYPES[type]), count)
        assert target.tolist() == tail + [-1] * (2 * LANES - count) + tail + [0] * (LANES - count)


def test_loops_and_branches_at_run_time():
    def body(source, target, number):
        total = Variable(splat(0, 1))
        for_range(0, number, 2, lambda i: total.set(total.get() + source[i]))
        target[0] = total.get()
        target[1] = branch(number > 1, lambda: source[1], lambda: -source[1])
        target[2] = switch(number, [lambda: source[0], lambda: source[1], lambda: source[2]])

    run = compile_traced(body)
    source = np.array([1, 10, 100, 1000, 10000], np.float32)
    results = [run(source, np.empty(3, np.float32), number).tolist() for number in (0, 1, 5)]
    assert results == [[0, -10, 1], [1, -10, 10], [10101, 10, 100]]


@pytest.mark.skipif("NUMBA_CPU_NAME" in os.environ, reason="this run is already for another processor")
@pytest.mark.parametrize("host", ["generic", "avx2", "skylake"])
def test_other_instruction_sets(host):
    from test_numba import HOSTS

    if not {"avx2": AVX2, "skylake": AVX512}.get(host, True):
        pytest.skip("this processor lacks those instructions")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | HOSTS.get(host, SKYLAKE))
    assert result.returncode == 0, result.stdout + result.stderr
