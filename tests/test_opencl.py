"""The OpenCL kernels of LRN, concat and contract in both their forms, and the runtime beneath them."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, nnbench

import nnbench as api
from nnbench.impls.opencl import open_device

GROUPS = ROOT / "tests/opencl_groups.py"
WIDE = ROOT / "tests/opencl_wide.py"
AS_LARGE = ROOT / "tests/opencl_large.py"
# Each line takes another pattern of its kernel. The sizes lie beside multiples of vectors and tiles.
PATTERNS = {
    "pixels": "--lrn --dir=BWD_D --even=low --dt=f16 mb2ic35ih3iw7ls4beta0.7",
    "channels": "--lrn --tag=nhwc mb2ic32ih3",
    "ragged channels": "--lrn --dir=BWD_D --tag=nhwc --dt=bf16 mb2ic19ih3",
    "padded blocks": "--lrn --dir=BWD_D --tag=nChw16c mb2ic37ih3 ic3ih2",
    "planes": "--lrn --dir=BWD_D --alg=within --even=low mb2ic4ih19iw37ls4",
    "planes of vectors": "--lrn --alg=within --tag=nhwc mb3ic10ih9iw13",
    "box": "--lrn --dir=BWD_D --alg=within mb2ic2id3ih11iw37ls3 mb1ic2ih67iw1ls3",
    "box of vectors": "--lrn --alg=within --tag=ndhwc mb2ic12id3ih4iw5ls3",
    "reordered": "--lrn --tag=aBx3b mb2ic25ih3ls19",
    "rows": "--concat --dt=s8 9x25:9x0:9x45:9x3 17x4099:17x17 2999x2:2999x7:2999x8:2999x15:2999x96",
    "short rows": "--concat --dt=s8 3001x3:3001x2 5x1:5x1 60001x1:60001x1:60001x3",
    "converted rows": "--concat --ddt=s8 --attr-scales=msrc1:common:1.5 7x32:7x64",
    "lines": "--concat --dt=f16 --stag=nchw:nhwc --dtag=nchw,nhwc 2x20x17x17:2x9x17x17",
    "few lines": "--concat --dt=u8 --stag=nhwc --dtag=nchw 2x3x35x37:2x4x35x37",
    "few lines in dst": "--concat --ddt=bf16 --stag=nchw --dtag=nhwc 2x1x53x53:2x2x53x53",
    "words": "--concat --dt=s8 --stag=nchw:nhwc --dtag=nchw 2x9x18x18:2x20x18x18",
    "bundles": "--concat --dt=f16 --stag=nchw:nChw8c --dtag=nChw16c 2x9x17x17:2x20x17x17 3x1x3x3:3x2x3x3",
    "packs": "--concat --dt=s8 --stag=nChw8c:nChw16c --dtag=nChw16c 2x12x5x7:2x8x5x7",
    "short columns": "--lrn --dir=BWD_D --tag=nChw8c mb2ic12ih24beta0.5",
    "few channels": "--lrn --dt=f16 --tag=nhwc mb3ic3ih5ls7",
    "many rows": "--concat 5x9:5x7:5x19:5x11:5x3:5x400:5x7:5x7:5x7:5x9",
    "blocks of results": "--contract --alg=min --stag=nChw8c --axes=1 2x19x3x5",
    "ragged rows": "--contract --alg=mean --dt=f16 --axes=2+3 3x7x7x7 3x347x7x7",
    "columns": "--contract --alg=l2 --axes=0 300x36 1001x67",
    "short runs": "--contract --axes=1 1001x2 1001x3 --dt=bf16 1001x4",
    "rows in words": "--contract --axes=1 --alg=all --dt=bf16,f32 5x301 --alg=any,max --dt=f16 5x301",
    "columns in words": "--contract --axes=0 --alg=any,min --dt=bf16 9x4096",
    "many short runs": "--contract --alg=l2 --dt=f16 --axes=0+2 1801x15x5",
    "few columns": "--contract --alg=l2 --axes=0 90001x3 150001x4",
    "narrow matrices": "--contract --alg=min --axes=1 37x67x3",
    "padded results": "--contract --alg=l2 --stag=nChw8c --axes=0 30x19x3x5",
    "splits": "--contract --dt=s8 --ddt=s32 --axes=0+2 160x2x1027",
    "padded runs": "--contract --alg=max --stag=nChw8c --dtag=nhwc --axes=1 --spad=0x0x1x1 --dpad=0x0x1x0 2x19x3x5",
    "empty": "--contract --alg=min --dt=s32 --axes=1 3x0x2 --alg=all,any --dt=f32 3x0x2",
}
# The kernel that each pattern takes, as a regular expression: in the serial form, and in the group form.
KERNELS = {
    "pixels": ("lrn_walk:pixels", "lrn_walk:pixels"),
    "channels": ("lrn_walk:channels", "lrn_walk:channels"),
    "ragged channels": ("lrn_walk:ragged", "lrn_walk:ragged"),
    "padded blocks": ("lrn_walk:blocks", "lrn_walk:blocks"),
    "planes": ("lrn_box", "lrn_beside:planes"),
    "planes of vectors": ("lrn_box", "lrn_beside:planes"),
    "box": ("lrn_box", "lrn_box"),
    "box of vectors": ("lrn_box", "lrn_box"),
    "reordered": ("concat_lines.*lrn_box", "concat_lines.*lrn_box.*concat_bundles"),
    "rows": ("concat_rows:stripes", "concat_rows:blended"),
    "short rows": ("concat_rows:stripes", "concat_rows:gathered"),
    "converted rows": ("concat_rows:stripes", "concat_rows:aligned"),
    "lines": ("concat_lines", "concat_lines"),
    "few lines": ("concat_lines", "concat_lines"),
    "few lines in dst": ("concat_lines", "concat_bundles"),
    "words": ("concat_lines", "concat_lines:words"),
    "bundles": ("concat_lines", "concat_bundles"),
    "packs": ("concat_lines:packed", "concat_bundles:packed"),
    "short columns": ("lrn_walk:blocks", "lrn_walk:blocks"),
    "few channels": ("lrn_walk:ragged", "lrn_walk:ragged"),
    "many rows": ("concat_rows:stripes", "concat_rows:blended"),
    "blocks of results": ("contract:rows", "contract:rows:ragged"),
    "ragged rows": ("contract:rows", "contract:rows:ragged"),
    "columns": ("contract:columns(:split)?", "contract:columns(:split)?"),  # which depends on the compute units
    "short runs": ("contract:columns", "contract:rows"),
    "rows in words": ("contract:rows", "contract:rows:ragged"),
    "columns in words": ("contract:columns", "contract:columns"),
    "many short runs": (r"contract:columns:split:serial\+contract:rows", "contract:rows(:split)?"),
    "few columns": ("contract:columns:split", "contract:columns:split"),
    "narrow matrices": ("contract:columns", "contract:columns"),
    "padded results": ("contract:columns", "contract:columns"),
    "splits": ("contract:rows:split", "contract:rows:ragged:split"),
    "padded runs": ("contract:rows.*concat_lines", "contract:rows:ragged.*concat_lines"),
    "empty": ("contract:rows", "contract:rows"),
}
# These are by their kernels. The folds take tiles of a wide line, narrow lines that are merged, and runs.
LARGE_PATTERNS = {
    "lrn_walk:spread": "--lrn --dt=f16 mb2ic3ih23",
    "contract:folds(:split)?": "--contract --alg=max --dt=f16 --axes=1 2x67x77 1x2001x3 --alg=mean --axes=0+2 45x31x7",
}


def assert_all_pass(arguments, impl, serial_kernel, group_kernel):
    """A CPU takes the serial form, unless the plug-in GROUPS gives it a GPU's knobs."""
    in_groups = impl in (GROUPS, AS_LARGE) or open_device(api.Engine()).knobs.kind == "gpu"
    expected = f"{group_kernel}:groups" if in_groups else f"{serial_kernel}:serial"
    records = api.check(arguments, impl)
    assert records
    for record in records:
        assert record.status == "PASSED"
        assert re.fullmatch(expected, record.kernel)


@pytest.mark.parametrize("impl", ["opencl", GROUPS], ids=["as chosen", "groups"])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_pattern(pattern, impl):
    assert_all_pass(PATTERNS[pattern], impl, *KERNELS[pattern])


@pytest.mark.parametrize("pattern", ["pixels", "rows", "lines", "splits"])
def test_wide_indices(pattern):
    assert_all_pass(PATTERNS[pattern], WIDE, *KERNELS[pattern])


@pytest.mark.parametrize("kernel", LARGE_PATTERNS)
def test_pattern_of_large_problems(kernel):
    assert_all_pass(LARGE_PATTERNS[kernel], AS_LARGE, None, kernel)


def test_truth_of_integers_in_words():
    """This stays out of PATTERNS, since Oclgrind widens the result of comparing vectors to 255 in place of 1."""
    assert_all_pass("--contract --axes=1 --alg=all --dt=s8,s32 5x301", GROUPS, None, "contract:rows:ragged")


def test_large_sources_joined_along_their_rows():
    problem = "--concat --stag=nchw --dtag=nChw8c --axis=3 6x13x9x3001:6x13x9x2002"
    assert_all_pass(problem, GROUPS, None, "concat_(lines|bundles):by_source")


def test_large_sources_that_need_no_transpose_share_a_launch():
    problem = "--concat --dt=f16 --stag=nhwc:nChw16c --dtag=nhwc 25x160x24x24:25x64x24x24"
    assert_all_pass(problem, GROUPS, None, "concat_bundles:packed")


def test_sources_that_share_the_cache_lines_of_dst_share_a_launch():
    problem = "--concat --dt=s8 --stag=nChw16c:nhwc --dtag=nchw --axis=3 32x160x104x3:32x160x104x4"
    assert_all_pass(problem, GROUPS, None, "concat_(lines|bundles)")


def test_hundreds_of_sources():
    problem = "--concat --dt=s8 " + ":".join(f"3x{5 + n % 7}" for n in range(300))
    assert_all_pass(problem, "opencl", "concat_rows:stripes", "concat_rows:gathered")


def under_oclgrind(*arguments, limits=()):
    """Oclgrind's device is a GPU, so the kernels take the form for groups. It reports on the standard error."""
    if not shutil.which("oclgrind"):
        pytest.skip("Oclgrind is not installed")
    command = ["oclgrind", "--data-races", *limits, sys.executable, "-m", "nnbench", "--fill=random"]
    return subprocess.run([*command, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("impl", "problems"),
    [("opencl", [*PATTERNS.values(), "--lstm --dir=bi l1t3mb2sic9"]), (AS_LARGE, LARGE_PATTERNS.values())],
    ids=["as chosen", "as large"],
)
def test_oclgrind_finds_nothing_in_our_kernels(impl, problems):
    result = under_oclgrind(f"--impl={impl}", "--fail-on=skipped", *" --reset ".join(problems).split())
    findings = [line for line in result.stderr.splitlines() if not re.fullmatch(r"\d+ warnings? generated.", line)]
    assert (result.returncode, findings) == (0, [])


@pytest.mark.parametrize(("group", "local_bytes"), [(128, 32768), (32, 4096)])
def test_our_kernels_keep_to_a_small_devices_limits(group, local_bytes):
    batch = " --reset ".join(PATTERNS[name] for name in ("pixels", "planes", "converted rows", "lines", "columns"))
    limits = "--max-wgsize", str(group), "--local-mem-size", str(local_bytes)
    result = under_oclgrind("--impl=opencl", "--fail-on=skipped", *batch.split(), limits=limits)
    assert result.returncode == 0, result.stdout


def test_oclgrind_finds_a_planted_race(tmp_path):
    (tmp_path / "race.cl").write_text(
        "/* nnbench\ncontract: {items: [SRC_COUNT]}\n*/\n"
        "kernel void contract(TENSORS) { dst[0] += src[get_global_id(0)]; }"
    )
    assert "data race" in under_oclgrind(f"--impl={tmp_path / 'race.cl'}", "--contract", "8").stderr


def test_a_missing_device_is_named():
    result = nnbench("--impl=opencl", "--engine=cpu:63", "--lrn", "ic4")
    assert result.returncode == 2 and "no OpenCL device cpu:63" in result.stderr


def test_a_build_needs_no_linker_and_prints_nothing(tmp_path):
    """Without AVX-512, PoCL warns of the vectors of 16 floats in this kernel."""
    bare = os.environ | {"PATH": str(tmp_path), "POCL_CACHE_DIR": str(tmp_path)}
    result = nnbench("--impl=opencl", "--engine=cpu", "--contract", "--axes=1", "4x100", env=bare)
    assert (result.returncode, result.stderr) == (0, "")


def test_pocl_has_the_builtins_that_the_kernels_ask_for():
    """LLVM drops builtins now and then. The kernels then stay right, and nothing else tells that they are slower."""
    device = open_device(api.Engine("cpu"))
    if device.vendor != "pocl" or device.lanes < 8:
        pytest.skip("needs PoCL with AVX2")
    sources = "".join(path.read_text() for path in (ROOT / "nnbench/impls/opencl").rglob("*.cl"))
    names = set(re.findall(r"__has_builtin\((__\w+)\)", sources))
    assert names
    device.build("".join(f"#if !__has_builtin({name})\n#error {name}\n#endif\n" for name in names))


def test_what_the_device_cannot_hold_is_declined_by_name():
    def lrn(problem, tensors):
        from nnbench.impls.opencl.call import ClCall

        ClCall(open_device(api.Engine()), tensors).scratch(1 << 50)

    (record,) = api.run("--lrn ic4", lrn)
    assert record.status == "SKIPPED" and "cannot hold the scratch space" in record.reason


def test_a_launch_that_the_driver_fails_is_no_mismatch():
    def lrn(problem, tensors):
        from types import SimpleNamespace

        import pyopencl as cl

        from nnbench.impls.opencl.call import ClCall

        call = ClCall(open_device(api.Engine()), tensors)
        event = cl.UserEvent(call.device.context)
        event.set_status(-5)
        call.launches.append(SimpleNamespace(kernel=SimpleNamespace(function_name="mine"), enqueue=lambda queue: event))
        return call

    (record,) = api.run("--lrn ic4", lrn)
    assert record.status == "FAILED" and "the driver failed to run mine, with the status -5" in record.reason


def test_limits_cover_every_working_set():
    program = (
        "from nnbench import Engine; from nnbench.impls.opencl import limits, open_device\n"
        "limits.WORKING_SETS = (1 << 14, 1 << 20); found = limits.measure(open_device(Engine()))\n"
        "assert list(found.read) == list(found.copy) == [1 << 14, 1 << 20]\n"
        "assert min(*found.read.values(), *found.copy.values(), *found.peak.values(), found.launch) > 0"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
