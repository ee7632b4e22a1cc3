"""--impl=./mine.c and mine.cpp: verdicts, builds and their cache."""

import platform
import shlex
import shutil
import subprocess

import numpy as np
import pytest
from helpers import ROOT
from helpers import nnbench as command

import nnbench as api
from nnbench.errors import Unavailable
from nnbench.impls._sources import c, cache
from nnbench.impls._sources.description import read_descriptions
from nnbench.impls._sources.loader import SCALARS
from nnbench.impls._sources.stamps import without_folders
from nnbench.runner.worker import Worker
from nnbench.script.expand import parse_jobs
from nnbench.settings import BUILD_VARIABLES
from nnbench.tensors.arrays import DTYPES, convert
from nnbench.tensors.tensor import Tensor, aligned_bytes

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="there is no C and C++ compiler")

ROW_SUM = (ROOT / "examples/row_sum.c").read_text()
PROBLEM = "--contract --axes=1 5x37"
START = "void contract(TENSORS) {"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in BUILD_VARIABLES:
        monkeypatch.delenv(name, raising=False)


def write(name, text):
    with open(name, "w") as file:  # noqa: PTH123
        file.write(text)
    return name


def row_sum_with(statement="", above="", name="mine.c", allow=""):
    """The example, with one more statement before its loop."""
    text = ROW_SUM.replace(START, f"{START} {statement}")
    return write(name, above + text.replace("contract:", f"contract:\n  allow: {allow}" if allow else "contract:"))


def test_the_examples_pass_and_are_timed():
    records = api.check("--contract --axes=1 --stag=ba --spad=1x2 --dt=f16,bf16 5x37", ROOT / "examples/row_sum.c")
    records += api.check("--contract --alg=max,min --axes=1 5x37", ROOT / "examples/row_max.cpp")
    assert [record.status for record in records] == ["PASSED", "PASSED", "PASSED", "SKIPPED"]
    (timed,) = api.check(f"--mode=F --cold-cache=all {PROBLEM}", ROOT / "examples/row_sum.c")
    assert timed.median_ms > 0 and timed.versions["flags"] == "-O2"


@pytest.mark.parametrize(
    "text",
    [
        "/** nnbench\n * contract:\n *   scratch: {sums: 4 * LENGTH}\n *\n */",
        "/* nnbench\ncontract:\n\tscratch:\n\t\tsums: 4 * LENGTH\n*/",
        "/* nnbench contract: {scratch: {sums: 4 * LENGTH}} */",
        "/* nnbench checks this file. */\n/* nnbench\ncontract: {scratch: {sums: 4 * LENGTH}}\n*/",
        "/* nnbench\nlrn:\n*/\n/* nnbench\ncontract: {scratch: {sums: 4 * LENGTH}}\n*/",
    ],
)
def test_the_comment_may_be_written_as_is_usual_in_c(text):
    assert read_descriptions("k.c", text, ())["contract"].scratch == {"sums": "4 * LENGTH"}


@pytest.mark.parametrize(
    ("yaml", "message"),
    [
        ("contract:\nsupports: {alg: sum}", "supports has to be indented"),
        ("contract:\n  supports: {alg:sum}", "alg:sum has no value"),
        ("contract:\n  support: {alg: sum}", "contract: .* unknown field `support`"),
        ("", "k.c:1: expected a primitive's name"),
        ("lrn:\n*/ /* nnbench\nlrn:", "two nnbench comments describe lrn"),
    ],
)
def test_a_mistake_in_the_comment_is_named(yaml, message):
    with pytest.raises(Unavailable, match=message):
        read_descriptions("k.c", f"/* nnbench\n{yaml}\n*/", ())


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the kernel uses SSE")
def test_a_crash_at_an_aligned_load_names_the_allowance():
    kernel = row_sum_with("volatile __m128 first = _mm_load_ps(src);", above="#include <xmmintrin.h>\n")
    (record,) = api.run(PROBLEM, kernel)
    assert record.kind == "crash" and "--allow=aligned:N" in record.reason
    api.check(f"--allow=aligned:16 {PROBLEM}", kernel)
    (record,) = api.run(PROBLEM, row_sum_with("*(volatile int *)8 = 0;", name="null.c"))
    assert record.kind == "crash" and "aligned" not in record.reason


def test_a_comment_may_have_any_letters_in_an_ascii_locale(monkeypatch, tmp_path):
    monkeypatch.setenv("LC_ALL", "C")
    monkeypatch.setenv("PYTHONUTF8", "0")
    (tmp_path / "mine.c").write_bytes(f"// dst = Σ src\n{ROW_SUM}".encode())
    assert command("--impl=mine.c", *PROBLEM.split(), cwd=tmp_path).returncode == 0


SHARE = """
from dataclasses import dataclass
from nnbench.primitive import NUMBER, Primitive, ShapedProblem, choice, option, tensor

@dataclass(frozen=True, kw_only=True)
class Share(ShapedProblem):
    driver = "share"
    form: str = option("by-inverse", choice("by", "by-inverse"), "")
    parts: float = option(2, NUMBER, "")
    least: float = option(-float("inf"), NUMBER, "")

    def describe_tensors(self):
        return {"at": tensor("f32", self.dims), "value": tensor("f32", self.dims, "output")}

PRIMITIVE = Primitive(problem=Share, formula=lambda problem, inputs: {"value": inputs["at"] / problem.parts})
"""


def test_a_primitive_of_any_names_and_defaults_gets_sound_macros():
    kernel = """/* nnbench share: */
    void share(TENSORS) {
        if (FORM_BY || !FORM_BY_INVERSE || LEAST > -3e38f) return;
        for (long n = 0; n < AT_COUNT; n++) VALUE_STORE(n, AT_LOAD(n) * (1 / PARTS));
    }"""
    api.check(f"--primitive={write('share.py', SHARE)} --fill=random --share 9", write("share.c", kernel))


FAULTS = {
    "dst[5] = 0;": "out-of-bounds write: element 1 after dst was written",
    "dst[-1] = 0;": "out-of-bounds write: element 1 before dst was written",
    "dst[5] += 1;": "out-of-bounds write: element 1 after dst was written",
    "dst[50004] = 0;": "out-of-bounds write: element 50000 after dst was written",
    "(void)((volatile const float *)src)[185];": (
        "out-of-bounds read: element 1 after src was read; --allow=overread:N states a need for N bytes there"
    ),
    "(void)((volatile const float *)src)[-2];": "out-of-bounds read: element 2 before src was read",
    "((float *)src)[3] = 1234.5f;": "input modified: 1 stored elements of src changed, from number 3 on",
    "*(volatile int *)8 = 0;": "crash in run: the program ended with SIGSEGV",
    "raise(SIGSEGV);": "crash in run: the program ended with SIGSEGV",
    "raise(SIGKILL);": "crash in run: the program ended with SIGKILL",
    "exit(0);": "crash in run: the program ended with exit code 0",
    'puts("R\\n"); fputs("E\\n", stderr); write(1, "H\\n", 2); getchar();': "",
}


@pytest.mark.parametrize("statement", FAULTS)
def test_a_fault_is_named(statement):
    includes = "".join(f"#include <{name}.h>\n" for name in ("signal", "stdio", "stdlib", "unistd"))
    (record,) = api.run(PROBLEM, row_sum_with(statement, includes))
    assert (record.reason, record.failed) == (FAULTS[statement], bool(FAULTS[statement]))


@pytest.mark.parametrize(
    ("allow", "statement", "kind"),
    [
        ("overread:12", "(void)((volatile const float *)src)[187];", ""),
        ("overread:12", "(void)((volatile const float *)src)[188];", "out-of-bounds read"),
        ("overread:12", "dst[5] = 0;", "out-of-bounds write"),
        ("aligned:32", "if ((long)src % 32 || (long)dst % 32) __builtin_trap();", ""),
        ("", "if ((long)src % 32 || (long)dst % 32) __builtin_trap();", "crash"),
    ],
)
def test_an_allowance_moves_the_guard_by_no_more_than_it_says(allow, statement, kind):
    (record,) = api.run(PROBLEM, row_sum_with(statement, allow=allow))
    assert record.kind == kind


def test_an_allowance_of_the_run_moves_the_guard_too():
    kernel = row_sum_with("(void)((volatile const float *)src)[187];")
    kinds = [record.kind for allow in ("8", "12") for record in api.run(f"--allow=overread:{allow} {PROBLEM}", kernel)]
    assert kinds == ["out-of-bounds read", ""]


def test_a_tensor_keeps_an_odd_address_and_then_meets_the_guard(tmp_path):
    module = c.load(tmp_path / row_sum_with("dst[0] = (unsigned long)src % 4096; return;"), {})
    (job,) = parse_jobs(PROBLEM.split())
    tensors = {name: Tensor(spec) for name, spec in job.problem.tensors.items()}
    tensors["src"].raw = aligned_bytes(tensors["src"].raw.size + 20)[20:]
    call = module.contract(job.problem, tensors, module.open_device(api.Engine()))
    addresses = []
    for _ in range(2):
        call.upload()
        call.run()
        call.download()
        addresses.append(tensors["dst"].data[0])
    assert addresses == [20, 4096 - 5 * 37 * 4]


@pytest.mark.parametrize(
    ("sanitizer", "statement", "reason"),
    [
        ("address,undefined", "", ""),
        ("address", "volatile char *p = __builtin_malloc(3); p[SRC_DIM0] = 0;", "heap-buffer-overflow"),
        ("address", "dst[5] = 0;", "element 1 after dst"),
        ("undefined", "volatile int big = 2147483647; big += SRC_DIM0;", "mine.c:5:"),
    ],
)
def test_sanitizers_work(monkeypatch, sanitizer, statement, reason):
    monkeypatch.setenv("CFLAGS", f"-g -fsanitize={sanitizer}")
    (record,) = api.run(PROBLEM, row_sum_with(statement))
    assert record.failed == bool(reason) and reason in record.reason


@pytest.mark.parametrize(("name", "variable"), [("mine.c", "CFLAGS"), ("mine.cpp", "CXXFLAGS")])
def test_strict_flags_find_nothing_in_our_code(monkeypatch, name, variable):
    standard = "c99" if variable == "CFLAGS" else "c++11"
    monkeypatch.setenv(variable, f"-std={standard} -pedantic -Wall -Wextra -Wshadow -Wconversion -Werror -flto")
    api.check(PROBLEM, row_sum_with(name=name))


def test_a_build_error_shows_the_users_line():
    (record,) = api.run(PROBLEM, row_sum_with("int x = nothing;", above="// one\n// two\n"))
    assert record.kind == "exception" and "build error: mine.c:7:34: error" in record.reason
    assert "int x = nothing;" in record.detail and "Traceback" not in record.detail
    (record,) = api.run(PROBLEM, write("mine.c", ROW_SUM.replace("void contract", "void contrast")))
    assert "'contract' undeclared" in record.reason or "undeclared identifier 'contract'" in record.reason
    (record,) = api.run(PROBLEM, row_sum_with("int AXES0;"))
    assert "build error: mine.c:5:30: error" in record.reason


def test_unnamed_options_can_be_held_at_their_defaults():
    kernel = write("mine.c", ROW_SUM.replace("  supports: {alg: sum, ", "  unnamed: default\n  supports: {"))
    assert [record.status for record in api.run("--contract --alg=sum,max --axes=1 5x37", kernel)] == [
        "PASSED",
        "SKIPPED",
    ]


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [("CC", "no-such-cc", "no compiler no-such-cc"), ("CFLAGS", "'", "CFLAGS"), ("LDFLAGS", "-lnone", "-lnone")],
)
def test_bad_tools_are_bad_usage(monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value)
    with pytest.raises(api.UsageError, match=message):
        api.run(PROBLEM, row_sum_with())


def test_launches_share_scratch_and_a_library_above_the_comment_sees_no_macro():
    source = """
template <class AXES0> AXES0 added(AXES0 a, AXES0 b) { return a + b; }
/* nnbench
contract:
  scratch: {sums: SRC_DIM0 * 8}
  launches: [{kernel: "my::add", args: [src, sums]}, {kernel: store, args: [sums, dst]}]
*/
namespace my {
void add(const float *src, double *sums) {
    for (int n = 0; n < SRC_COUNT; n++) sums[n / 37] = added<double>(n % 37 ? sums[n / 37] : 0, src[n]);
}
}
void store(const double *sums, float *dst) { for (int n = 0; n < 5; n++) dst[n] = sums[n]; }
"""
    api.check(PROBLEM, write("mine.cpp", source))
    (record,) = api.run(PROBLEM, write("mine.cpp", source.replace("* 8}", "* 4}")))
    assert record.kind == "out-of-bounds write" and "after sums" in record.reason


def test_a_kernel_that_packs_its_weights_once_passes():
    source = """
#include <math.h>
#include <string.h>
/* nnbench
lstm:
*/
static float sigmoid(float x) { return 1 / (1 + expf(-x)); }
void lstm(TENSORS) {
    static float packed[W0_SIZE];
    static int calls;
    if (!calls++) memcpy(packed, w0, sizeof packed);
    for (int n = 0; n < MB; n++) for (int j = 0; j < DHC; j++) {
        float a[4] = {0};
        for (int g = 0; g < 4; g++)
            for (int i = 0; i < SLC; i++) a[g] += packed[W0_AT(0, g, j, i)] * src[SRC_AT(0, n, i)];
        for (int g = 0; g < 4; g++) a[g] += b0[B0_AT(0, g, j)];
        dst[DST_AT(0, n, 0, j)] = sigmoid(a[3]) * tanhf(sigmoid(a[0]) * tanhf(a[2]));
    }
}
"""
    api.check("--fill=random,sharp,extreme --lstm --with=bias --out=dst t1mb2sic5", write("mine.c", source))


def archive(value):
    write("first.c", f"float first(void) {{ return {value}; }}")
    subprocess.run("cc -c first.c && ar rcD libfirst.a first.o", shell=True, check=True)


CHANGES = {
    "header": lambda monkeypatch: write("far/extra.h", "#define EXTRA 1\n"),
    "flag": lambda monkeypatch: monkeypatch.setenv("CFLAGS", "-Inear -Ifar -DFLAG=1 -DOFFSET=0"),
    "library": lambda monkeypatch: archive(1),
    "linked source": lambda monkeypatch: write("second.h", "#define SECOND 1\n"),
    "compiler": lambda monkeypatch: write("compiler", '#!/bin/sh\nexec cc "$@" -UOFFSET -DOFFSET=1\n'),
    "hiding header": lambda monkeypatch: write("near/extra.h", "#define EXTRA 1\n"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_any_change_is_built_and_gives_another_identity(tmp_path, monkeypatch, change):
    for folder in "near", "far":
        (tmp_path / folder).mkdir()
    write("far/extra.h", "#define EXTRA 0\n")
    write("second.h", "#define SECOND 0\n")
    write("second.c", '#include "second.h"\nfloat second(void) { return SECOND; }')
    (tmp_path / write("compiler", '#!/bin/sh\nexec cc "$@"\n')).chmod(0o700)
    archive(0)
    monkeypatch.setenv("CC", "./compiler")
    monkeypatch.setenv("CFLAGS", "-Inear -Ifar -DFLAG=0 -DOFFSET=0")
    monkeypatch.setenv("LDFLAGS", "second.c -L. -lfirst")
    above = "#include <extra.h>\nfloat first(void), second(void);\n"
    kernel = row_sum_with("if (EXTRA + FLAG + OFFSET + first() + second()) return;", above)
    (before,) = api.check(PROBLEM, kernel)
    CHANGES[change](monkeypatch)
    (after,) = api.run(PROBLEM, kernel)
    assert after.kind == "mismatch"
    assert (before.impl_digest, before.versions) != (after.impl_digest, after.versions)


def test_a_build_is_kept_and_a_damaged_one_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("NNBENCH_CACHE", str(tmp_path / "cache"))
    log = tmp_path / "log"
    (tmp_path / write("compiler", f'#!/bin/sh\necho "$@" >>{log}\nexec cc "$@"\n')).chmod(0o700)
    monkeypatch.setenv("CC", "./compiler")
    kernel = row_sum_with()

    def builds():
        log.write_text("")
        with Worker() as worker:
            monkeypatch.setattr("nnbench.api.own_worker", lambda: worker)
            api.check(PROBLEM, kernel)
        return sum(line.endswith("/output") and "--trace" not in line for line in log.read_text().splitlines())

    assert (builds(), builds()) == (2, 0)
    for entry in cache.builds_folder().iterdir():
        entry.write_bytes(entry.read_bytes()[:-100] + bytes(100))
    assert builds() == 2


def test_the_cache_is_pruned_and_keeps_nothing_that_changed_while_it_was_built(tmp_path, monkeypatch):
    monkeypatch.setenv("NNBENCH_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "MOST_BYTES", 1000)
    assert cache.cached(iter(["a", "b"]).__next__, lambda: b"either") == b"either"
    assert not cache.builds_folder().exists()
    for key in "1", "2", "3", "40":
        cache.cached(key.__str__, lambda: bytes(400))
    assert len(list(cache.builds_folder().iterdir())) == 2


def test_records_show_flags_without_this_machines_folders():
    flags = "-O2 '-I/home/my files/inc' -Wl,-rpath,/opt/x/lib --sysroot=/a/b /home/me/libk.a -Isrc/inc -DHALF=1/2"
    shown = "-O2 -I.../inc -Wl,-rpath,.../lib --sysroot=.../b .../libk.a -Isrc/inc -DHALF=1/2"
    assert without_folders(shlex.split(flags)) == shown


@pytest.mark.parametrize("type", ["f16", "bf16", "s32", "s8", "u8"])
def test_conversions_agree_with_numpy(tmp_path, type):
    source = f"""
void narrow(float *values, nnbench_{type} *stored, float *again, int count) {{
    for (int n = 0; n < count; n++) again[n] = NNBENCH_LOAD({type}, (NNBENCH_STORE({type}, values[n], stored + n), stored + n));
}}"""  # noqa: E501
    write("convert.c", SCALARS.read_text() + source)
    subprocess.run("cc -O2 -shared -fPIC convert.c -o convert.so -lm", shell=True, check=True)
    # Every pattern of the bits that a 16-bit type keeps, at a tie and on either side of it.
    bits = (np.arange(1 << 20, dtype=np.uint32) << 12)[:, None] + np.array([0, 1, 0xFFF], np.uint32)
    values = bits.ravel().view(np.float32)
    stored = np.empty(values.size, DTYPES[type])
    again = np.empty_like(values)
    library = np.ctypeslib.load_library("convert.so", tmp_path)
    library.narrow(values.ctypes, stored.ctypes, again.ctypes, values.size)
    with np.errstate(all="ignore"):
        expected = convert(values, type)
        np.testing.assert_array_equal(stored.astype(np.float64), expected.astype(np.float64))
        np.testing.assert_array_equal(again, expected.astype(np.float32))
