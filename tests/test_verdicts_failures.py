"""What a user reads when a kernel is wrong."""

import pytest
from helpers import nnbench as command

import nnbench

PLUG_IN = """
import numpy as np
from nnbench.ref import concat as c, contract as t, lrn as n, lstm as s

def kernel(reference):
    def prepare(p, tensors):
        def run():
            x = {{name: tensors[name].read() for name in p.inputs}}
            y = reference({problem}, x)
            {tamper}
            for name, values in y.items():
                tensors[name].write(values)
        return run
    return prepare

concat, contract, lrn, lstm = map(kernel, (c.concat, t.contract, n.lrn, s.lstm))
"""


@pytest.fixture
def plug_in(tmp_path):
    def write(problem="p", tamper=""):
        (path := tmp_path / "wrong.py").write_text(PLUG_IN.format(problem=problem, tamper=tamper))
        return f"--impl={path}"

    return write


@pytest.mark.parametrize(
    ("words", "change", "told"),
    [
        ("--lstm --dt=bf16 t4sic9", {"problem": "p.replace(gates='iofz')"}, "matches --gates=iofz"),
        ("--lstm t20mb64sic128", {"problem": "p.replace(gates='ifoz')"}, "matches --gates=ifoz"),
        ("--lrn ic9ls4", {"problem": "p.replace(even='shrink')"}, "matches --even=shrink"),
        ("--lrn ic9", {"problem": "p.replace(alpha=p.alpha * 5)"}, '"alpha is not divided by the window\'s size"'),
        ("--contract --axes=1 9x40", {"tamper": "y['dst'] -= x['src'][:, -1:]"}, '"the last element is dropped"'),
        ("--lrn ic19ih4", {"tamper": "y['dst'][:, 16:] *= 1.5"}, "only channels 16..18; all 1.5 times"),
        ("--lstm t5sic8", {"tamper": "y['dst'][1:] += 0.5"}, "from step 1 on"),
        ("--lstm t2sic8", {"tamper": "del y['cn']"}, "16 of 16 elements of cn are wrong; never written"),
        ("--concat 2x3:2x4", {"tamper": "tensors['src1'].data[2] += 1"}, "input modified: 1 stored elements of src1"),
    ],
)
def test_a_failure_says_where_and_how(plug_in, words, change, told):
    (record,) = nnbench.run(f"{plug_in(**change)} {words}")
    assert record.status == "FAILED" and told in record.reason


def test_an_unknown_fault_matches_nothing(plug_in):
    (record,) = nnbench.run(plug_in(tamper="y['dst'] += np.sin(np.arange(8))") + " --lstm t5sic8")
    assert record.status == "FAILED" and "matches" not in record.reason
    assert "got" in record.detail and "bound" in record.detail


def test_fuzz_shrinks_a_failure_into_a_batch_that_fails_again(plug_in, tmp_path):
    impl, batch = plug_in(tamper="for v in y.values(): v[:, 8:] = 0"), tmp_path / "found"
    result = command("fuzz", impl, "--lrn", "--count=12", "--shrink=1", f"--output={batch}")
    assert result.returncode == 1 and "\n--lrn mb1ic9" in batch.read_text()
    assert {record.status for record in nnbench.run(f"{impl} --batch={batch}")} == {"FAILED"}


def test_fuzz_passes_a_correct_kernel(plug_in, tmp_path):
    result = command("fuzz", plug_in(), "--count=60", "--elements=2000", cwd=tmp_path)
    assert result.returncode == 0 and "passed:60" in result.stdout and not list(tmp_path.glob("fuzz*"))
