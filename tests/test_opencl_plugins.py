"""--impl=./mine.cl"""

import pytest
from helpers import ROOT, nnbench

import nnbench as api
from nnbench.plugins.loaders import load_opencl

LRN, SUM = ROOT / "examples/lrn.cl", ROOT / "examples/sum.cl"


def edited(tmp_path, old, new):
    source = LRN.read_text()
    assert old in source
    (path := tmp_path / "mine.cl").write_text(source.replace(old, new))
    return path


def test_the_examples_pass_what_they_support_and_decline_the_rest():
    records = api.run("--lrn --dt=f16 --tag=nChw8c --even=low --dir=FWD_I,BWD_D mb2ic19ih3iw5ls4", LRN)
    records += api.run("--contract --stag=ba --spad=1x2 --dpad=1x1 --axes=0+1,1 37x50", SUM)
    assert [(record.status, record.reason) for record in records] == [
        ("PASSED", ""),
        ("SKIPPED", "it supports only dir FWD_D, FWD_I"),
        ("PASSED", ""),
        ("SKIPPED", "it supports only axes 0+1"),
    ]


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("IC - 1)", "IC - 2)", "mismatch"),
        ("DST_PADDED1, MB]", "DST_PADDED1, 3]", "out-of-bounds write"),
        ("float sum = 0;", "float sum = zero;", "mine.cl:12:21"),
        ("kernel void lrn", "kernel void lrm", "no kernel lrn (did you mean lrm?)"),
        ("(TENSORS)", "(TENSORS, int more)", "takes 3 arguments, but is given src, dst"),
        ("IH * IW,", "IH + IW,", "joined by * or /"),
        ("DST_PADDED1, MB]", "DST_PADED1, MB]", "did you mean DST_PADDED1?"),
    ],
)
def test_a_mistake_fails_the_test_and_is_named(tmp_path, old, new, reason):
    (record,) = api.run("--lrn mb2ic8ih3", edited(tmp_path, old, new))
    assert record.status == "FAILED" and reason in record.reason


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("/* nnbench", "/*", "needs a comment"),
        ("  items:", "  items: ]", "mine.cl:4"),
        ("  items:", "  item:", "unknown field `item`"),
        ("lrn:", "lnr:", "expected"),
        ("rank: 4", "rnak: 4", "did you mean rank?"),
        ("  items:", "  shared: 64\n  items:", "the key shared, which has no meaning in this language"),
        ("[IH * IW, DST_PADDED1, MB]", "!!python/name:os.getcwd", "could not determine a constructor"),
    ],
)
def test_a_bad_description_is_bad_usage(tmp_path, old, new, message):
    result = nnbench(f"--impl={edited(tmp_path, old, new)}", "--lrn", "ic4")
    assert result.returncode == 2 and message in result.stderr and "Traceback" not in result.stderr


def test_each_function_has_the_allowances_of_the_comment(tmp_path):
    (tmp_path / "mine.cl").write_text(
        "/* nnbench\nallow: finite\nlrn: {items: [1], allow: 'pow:1e-4'}\nconcat: {items: [1]}\n*/"
    )
    loaded = load_opencl(tmp_path / "mine.cl")
    assert (loaded.lrn.allow, loaded.concat.allow) == ("finite+pow:1e-4", "finite")


def test_every_primitive_has_a_header_and_includes_are_found(tmp_path):
    (tmp_path / "idle.h").write_text("#define IDLE(name) kernel void name(TENSORS) {}")
    (tmp_path / "idle.cl").write_text(
        '/* nnbench\nlstm: {items: [T]}\nconcat: {items: [AXIS]}\n*/\n#include "idle.h"\nIDLE(lstm) IDLE(concat)'
    )
    problems = "--lstm --with=peep+lens --act=relu+elu+tanh t2sic4 --concat --attr-scales=msrc0:common:2 2x3:2x4"
    assert ["never written" in record.reason for record in api.run(problems, tmp_path / "idle.cl")] == [True, True]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_is_no_error(tmp_path, encoding):
    (tmp_path / "zero.h").write_text("#define ZERO 0\n", encoding=encoding)
    source = '#include "zero.h"\n' + LRN.read_text().replace("float sum = 0;", "float sum = ZERO;")
    (tmp_path / "mine.cl").write_text(source, encoding=encoding, newline="\r\n")
    (record,) = api.run("--lrn mb2ic8ih3", tmp_path / "mine.cl")
    assert record.status == "PASSED"


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("  items:", "  group: [65536, 1, 1]\n  items:", "groups of at most"),
        ("(TENSORS) {", "(TENSORS) { volatile local float big[1 << 24]; big[get_local_id(0)] = 0;", "local memory"),
    ],
)
def test_a_kernel_beyond_the_devices_limits_is_skipped(tmp_path, old, new, reason):
    (record,) = api.run("--lrn mb2ic8ih3", edited(tmp_path, old, new))
    assert record.status == "SKIPPED" and reason in record.reason
