"""OpenCL's kernels in a CUDA graph. The tests that launch them need an NVIDIA GPU from Ampere on."""

import ctypes
import importlib

import numpy as np
import pytest
from helpers import ROOT

import nnbench as api
from nnbench.errors import Unavailable
from nnbench.impls.opencl import open_device
from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.replay import Replay
from nnbench.impls.opencl.replay.ptx import NotReplayable, awaits_earlier_launch, for_cuda
from nnbench.script.expand import parse_jobs
from nnbench.tensors.tensor import Tensor

TWO_KERNELS = b"""
.entry first(
    .param .u64 .ptr .global .align 4 first_param_0
)
{
    mov.b32 %r1, %envreg0;
    mov.b32 %r2, %envreg5;
    mov.b32 %r3, %envreg7;
    griddepcontrol.wait;
}
.entry first_again(
)
{
}
\0"""
WHERE_AM_I = """
kernel void where(global int *out) {
    out += 21 * ((get_global_id(2) * get_global_size(1) + get_global_id(1)) * get_global_size(0) + get_global_id(0));
    for (int axis = 0; axis < 3; axis++) {
        int facts[] = {get_global_id(axis), get_global_size(axis), get_global_offset(axis), get_group_id(axis),
                       get_num_groups(axis), get_local_id(axis), get_local_size(axis)};
        for (int j = 0; j < 7; j++) out[7 * axis + j] = facts[j];
    }
}
"""
# In each of these, a launch reads what the launch before it wrote, in its own call or in the last.
DEPENDENT = [
    "--contract --dt=s8 --ddt=s32 --axes=0 40000x24",
    "--contract --dtag=nhwc --axes=3 4x19x30x500",
    "--contract --attr-post-ops=sum:0.5 --axes=0 90000x12",
    "--contract --attr-post-ops=sum:0.5 --dt=f16 --axes=0 700001x7",
    "--lrn --dir=BWD_D --tag=aBx3b mb2ic25ih30ls19",
    "--lstm --dt=f16 l2t9mb20sic300",
    "--lstm --prop=TRAIN --grads=add --dt=bf16 t6mb128sic512",
]


def test_the_registers_that_opencl_sets_become_cudas():
    ptx = for_cuda(TWO_KERNELS).decode()
    assert "%r1, 0;" in ptx and "%r2, 0;" in ptx and "%r3, %nctaid.y;" in ptx
    assert "\0" not in ptx


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (b".ptr .global", b".ptr .const", "constant memory"),
        (b"%envreg5", b"%envreg9", "a fact that CUDA's lacks"),
        (b"%envreg5", b"%envreg12", "a fact that CUDA's lacks"),
        (b"griddepcontrol.wait", b"call.uni vprintf", "printf"),
    ],
)
def test_what_only_opencl_can_launch_is_refused(old, new, reason):
    with pytest.raises(NotReplayable, match=reason):
        for_cuda(TWO_KERNELS.replace(old, new))


def test_only_a_kernel_that_waits_itself_starts_early():
    assert awaits_earlier_launch(TWO_KERNELS, "first")
    assert not awaits_earlier_launch(TWO_KERNELS, "first_again")


@pytest.fixture
def gpu():
    try:
        device = open_device(api.Engine("gpu"))
    except Unavailable as reason:
        pytest.skip(str(reason))
    if not device.replays:
        pytest.skip("the GPU has no CUDA graphs")
    return device


def test_an_item_finds_the_same_place_in_a_graph(gpu):
    call = ClCall(gpu, {})
    out = call.constant(np.zeros((10, 6, 8, 3, 7), np.int32))
    call.launch(gpu.build(WHERE_AM_I), "where", (8, 6, 10), (4, 2, 2), out)
    call.seconds(1)
    facts = np.empty((10, 6, 8, 3, 7), np.int32)
    call.mirror.read(facts, out, 0)
    for axis, (ids, items, group) in enumerate(zip(np.indices((10, 6, 8))[::-1], (8, 6, 10), (4, 2, 2), strict=True)):
        expected = np.broadcast_arrays(ids, items, 0, ids // group, items // group, ids % group, group)
        assert (facts[..., axis, :] == np.stack(expected, axis=-1)).all()


@pytest.mark.parametrize("text", DEPENDENT)
def test_replayed_calls_leave_what_queued_ones_do(gpu, text):
    (job,) = parse_jobs(text.split())
    problem = job.problem
    module = problem.family or ("recurrent" if problem.driver == "lstm" else problem.driver)
    tensors = {name: Tensor(spec) for name, spec in problem.tensors.items()}
    call = getattr(importlib.import_module(f"nnbench.impls.opencl.{module}"), problem.driver)(problem, tensors, gpu)

    def outputs(seed, replayed, queued):
        rng = np.random.default_rng(seed)
        for tensor in tensors.values():
            tensor.write(rng.integers(-9, 9, tensor.dims) / (1 if tensor.type == "s8" else 200))
        call.upload()
        if replayed:
            call.seconds(replayed)
        for _ in range(queued):
            call.run()
        call.download()
        return [tensors[name].data.tobytes() for name in problem.outputs]

    for seed, (replayed, queued) in enumerate([(1, 0), (1, 0), (7, 0), (2, 1)]):
        assert outputs(seed, replayed, queued) == outputs(seed, 0, replayed + queued)
    assert isinstance(call.timer, Replay)


def test_a_users_kernel_is_replayed_or_else_warned_of(gpu, tmp_path):
    example = ROOT / "examples/sum.cl"
    (queued := tmp_path / "mine.cl").write_text(example.read_text().replace("global const float *", "constant float *"))
    records = api.run("--engine=gpu --mode=P --max-ms-per-prb=10 --contract 30x40", [example, queued])
    assert [record.status for record in records] == ["PASSED", "PASSED"]
    assert ["constant memory" in " ".join(record.warnings) for record in records] == [False, True]


class HostAsCuda:
    """Stands in for CUDA's driver, with the host's memory as the card's."""

    def __init__(self):
        self.blocks = {}

    def cuMemAlloc_v2(self, handle, size):
        block = ctypes.create_string_buffer(size.value)
        self.blocks[ctypes.addressof(block)] = block
        handle._obj.value = ctypes.addressof(block)

    def cuMemFree_v2(self, start):
        del self.blocks[start.value]

    def cuMemcpyHtoD_v2(self, target, source, size):
        ctypes.memmove(target, source, size.value)

    cuMemcpyDtoH_v2 = cuMemcpyHtoD_v2


def test_a_call_sees_what_the_mirror_holds_until_it_uploads_anew(monkeypatch):
    cuda = HostAsCuda()
    monkeypatch.setattr("nnbench.impls._arrays.cuda.driver", lambda: cuda)
    monkeypatch.setattr("nnbench.impls.opencl.replay.mirror.driver", lambda: cuda)
    monkeypatch.setattr("nnbench.impls.opencl.replay.mirror.Mirror.idle_card", lambda mirror: None)
    (job,) = parse_jobs(["--contract", "5"])
    src = Tensor(job.problem.tensors["src"])
    call = ClCall(open_device(api.Engine()), {"src": src})
    scratch = call.constant(np.zeros(1, np.float32))

    def on_card(buffer):
        return ctypes.c_float.from_address(call.mirror.address(buffer))

    src.data[:] = 1
    call.upload()
    first, kept = on_card(call.buffers["src"]), on_card(scratch)
    call.mirror.fill()
    assert (first.value, kept.value) == (1, 0)
    first.value, kept.value = 2, 3  # as a replay would
    call.download()
    assert src.data.tolist() == [2, 1, 1, 1, 1]

    # An upload replaces the tensors. The scratch space lives on, in the graph and in the queue.
    src.data[:] = 4
    call.upload()
    call.mirror.fill()
    assert (first.value, kept.value) == (4, 3)
    call.mirror.release()
    value = np.zeros(1, np.float32)
    call.start_reading(value, scratch).wait()
    assert value == 3 and not cuda.blocks
