"""--impl=./mine.cu, as far as it needs no GPU. test_cuda_gpu.py has the rest."""

import pytest
from helpers import ROOT

from nnbench.errors import Unsupported
from nnbench.impls._sources import cuda
from nnbench.impls._sources.compiling import BuildError
from nnbench.impls._sources.cuda.launches import grid_and_block
from nnbench.impls._sources.description import DEVICE_KEYS, Launch, launches_of, read_descriptions
from nnbench.impls._sources.loader import SourceFile
from nnbench.script.expand import parse_jobs

ROW_SUM = (ROOT / "examples/row_sum.cu").read_text()


@pytest.fixture
def build(tmp_path, monkeypatch):
    pytest.importorskip("cupy", reason="NVRTC comes with the extra cuda")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NNBENCH_CACHE", str(tmp_path / "cache"))

    def build(text, *flags, options="", capability=90):
        (job,) = parse_jobs(f"--contract --axes=1 {options} 5x37".split())
        launches = launches_of(read_descriptions("mine.cu", text, DEVICE_KEYS)["contract"], job.problem)
        return cuda.build(SourceFile(tmp_path / "mine.cu", text), job.problem, launches, flags, capability)

    return build


@pytest.mark.parametrize(
    ("items", "group", "grid", "block"),
    [
        ((1000,), (128,), [8, 1, 1], [128, 1, 1]),
        ((1000,), (), [4, 1, 1], [250, 1, 1]),
        ((257, 6), (), [257, 1, 1], [1, 6, 1]),
        ((1, 1, 512), (), [1, 1, 8], [1, 1, 64]),
    ],
)
def test_items_become_a_grid_of_blocks(items, group, grid, block):
    assert grid_and_block(Launch("kernel", items, group, 0, []), 1024) == (grid, block)


@pytest.mark.parametrize(("items", "group"), [((4096,), (2048,)), ((1, 1, 128), (1, 1, 128)), ((1, 65536), (1, 1))])
def test_a_launch_beyond_the_limits_is_skipped(items, group):
    with pytest.raises(Unsupported):
        grid_and_block(Launch("kernel", items, group, 0, []), 1024)


@pytest.mark.parametrize(("options", "capability"), [("", 90), ("--dt=f16", 75), ("--sdt=s8 --ddt=bf16", 120)])
def test_the_example_compiles(build, options, capability):
    cubin = build(ROW_SUM, options=options, capability=capability)
    assert cubin.code.startswith(b"\x7fELF") and cubin.symbols["contract"].startswith(b"_Z8contract")


def test_the_toolkits_headers_and_c_names_work(build):
    text = ROW_SUM.replace("__global__", '#include <cuda_bf16.h>\nextern "C" __global__')
    assert build(f"#include <cuda_fp16.h>\n{text}").symbols == {"contract": b"contract"}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("float sum = 0;", "float sum = zero;", r"(?s)mine\.cu\(12\): error.*float sum = zero;"),
        ("(TENSORS)", "(TENSORS, float *more)", "must take 2 pointers"),
        ("(TENSORS)", "(const float *src, int dst_at); float *dst; void other(TENSORS)", "must take 2 pointers"),
        ("void contract", "void contrast", '"contract" is undefined'),
    ],
)
def test_a_mistake_is_named(build, old, new, message):
    with pytest.raises(BuildError, match=message):
        build(ROW_SUM.replace(old, new))


@pytest.mark.parametrize("include", ["#include <outer.h>", "#define OUTER <outer.h>\n#include OUTER"])
def test_a_build_follows_its_headers_and_flags(build, tmp_path, include):
    (tmp_path / "far").mkdir()
    (tmp_path / "far/outer.h").write_text('#include "inner.h"\n')
    text = f"{include}\n{ROW_SUM.replace('sum = 0', 'sum = START + MORE')}"
    codes = []
    for start, more in (0, 0), (0, 0), (1, 0), (1, 2):
        if len(codes) != 1:
            (tmp_path / "far/inner.h").write_text(f"#define START {start}\n")
        codes.append(build(text, "-Ifar", f"-DMORE={more}").code)
    assert codes[0] == codes[1] and len(set(codes)) == 3
