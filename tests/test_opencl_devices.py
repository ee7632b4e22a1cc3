"""Which OpenCL device is opened, and what becomes of one that does not work. Most devices here are mocks."""

import platform
from dataclasses import replace
from types import SimpleNamespace

import pyopencl as cl
import pytest

from nnbench import Engine, Unavailable, Unsupported
from nnbench.impls._sources.compiling import BuildError
from nnbench.impls.opencl import discovery, limits, open_device, opening
from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.device import ClDevice
from nnbench.impls.opencl.knobs import Knobs
from nnbench.impls.opencl.launch import Launch

NVIDIA = {"vendor_id": 0x10DE, "extensions": "cl_nv_device_attribute_query"}
NVIDIA |= {"compute_capability_major_nv": 8, "compute_capability_minor_nv": 9}


def mock(name, units=8, megahertz=1000, **facts):
    usual = {
        "name": name,
        "type": cl.device_type.GPU,
        "platform": SimpleNamespace(name="Mock", version="1"),
        "available": True,
        "compiler_available": True,
        "vendor_id": 0,
        "extensions": "",
        "version": "OpenCL 3.0",
        "driver_version": "1",
        "opencl_c_version": "OpenCL C 1.2",
        "host_unified_memory": False,
        "max_compute_units": units,
        "native_vector_width_float": 1,
        "max_clock_frequency": megahertz,
        "max_work_group_size": 1024,
        "max_work_item_sizes": [1024] * 3,
        "local_mem_size": 48 << 10,
    }
    return SimpleNamespace(**usual | facts)


IRIS = mock("Iris Xe", 96, 1300, vendor_id=0x8086, host_unified_memory=True)
RTX_4060 = mock("RTX 4060", 24, 2460, **NVIDIA)
RTX_4090 = mock("RTX 4090", 128, 2520, **NVIDIA)
RADEON = mock("Radeon", 16, 2600, vendor_id=0x1002)
CLOVER = mock("Clover", 999, opencl_c_version="OpenCL C 1.1 ")
BROKEN_GPU = mock("broken GPU", 999)
BROKEN_CPU = mock("broken CPU", 999, type=cl.device_type.CPU)
CPU = mock("CPU", type=cl.device_type.CPU)


@pytest.fixture
def install(monkeypatch, tmp_path):
    """Gives a function that makes these the machine's devices. It returns the list of those that build a program."""
    builders = []

    def build(device, source):
        builders.append(device.name)
        if device.name.startswith("broken"):
            raise BuildError("error: unknown target CPU 'generic'")

    def install(*devices, cuda=()):
        monkeypatch.setattr(cl, "get_platforms", lambda: [SimpleNamespace(get_devices=lambda: devices)])
        monkeypatch.setattr(discovery, "cuda_uuids", lambda: [card.name for card in cuda])
        return builders

    monkeypatch.setenv("NNBENCH_CACHE", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("POCL_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("NNBENCH_OPENCL_LEVEL", raising=False)
    monkeypatch.setattr(cl, "Context", lambda devices: None)
    monkeypatch.setattr(cl, "CommandQueue", lambda context, properties=0: None)
    monkeypatch.setattr(ClDevice, "build", build)
    for module in discovery, opening:
        monkeypatch.setattr(module, "device_uuid", lambda handle: handle.name)
    return install


def gpu_names(count):
    return [open_device(Engine("gpu", index)).name for index in range(count)]


def test_discrete_gpus_come_before_integrated_ones(install):
    install(IRIS, RADEON, RTX_4060, CPU, cuda=[RTX_4060])
    assert gpu_names(3) == ["RTX 4060", "Radeon", "Iris Xe"]
    assert open_device(Engine()).name == "RTX 4060"
    with pytest.raises(Unavailable, match="the last is gpu:2"):
        open_device(Engine("gpu", 3))


def test_nvidias_cards_are_numbered_as_cuda_numbers_them(install):
    install(RTX_4090, RTX_4060, cuda=[RTX_4060, RTX_4090])
    assert gpu_names(2) == ["RTX 4060", "RTX 4090"]
    device = open_device(Engine("gpu", 1))
    assert (device.hardware_id, device.level, device.ptx, device.local_bytes) == ("RTX 4090", "sm80", 80, 99 << 10)


def test_a_card_that_only_cuda_finds_keeps_its_number(install):
    install(IRIS, cuda=[RTX_4060])
    with pytest.raises(Unavailable, match="install NVIDIA's OpenCL driver"):
        open_device(Engine("gpu"))
    assert open_device(Engine("gpu", 1)).name == open_device(Engine()).name == "Iris Xe"


def test_a_broken_device_hides_no_working_one(install):
    install(BROKEN_GPU, CLOVER, BROKEN_CPU, CPU)
    assert open_device(Engine()).name == open_device(Engine("cpu")).name == "CPU"
    install(BROKEN_GPU, CLOVER, RADEON)
    assert gpu_names(1) == ["Radeon"]


@pytest.mark.parametrize(
    ("device", "message"),
    [
        (BROKEN_CPU, "unknown target CPU.*PoCL 7"),
        (BROKEN_GPU, "update the GPU's OpenCL driver"),
        (CLOVER, "it has OpenCL C 1.1"),
    ],
)
def test_a_device_that_cannot_build_is_unavailable_with_the_reason(install, device, message):
    install(device)
    with pytest.raises(Unavailable, match=message):
        open_device(Engine())


def pocl(version):
    host = SimpleNamespace(name="Portable Computing Language", version=version)
    return mock(f"PoCL {version}", type=cl.device_type.CPU, platform=host, driver_version=version)


def test_the_newest_pocl_is_the_first_cpu(install):
    install(CPU, pocl("3.1+debian"), pocl("7.2"))
    assert [open_device(Engine("cpu", index)).name for index in range(3)] == ["PoCL 7.2", "PoCL 3.1+debian", "CPU"]


@pytest.mark.parametrize("version", ["3.0-rc2", "3.1+debian", "7.1"])
def test_an_older_pocl_without_a_linker_gives_the_remedy(install, monkeypatch, version):
    install(pocl(version))
    monkeypatch.setenv("PATH", "/nonexistent")
    with pytest.raises(Unavailable, match="install binutils"):
        open_device(Engine())


def test_a_warm_start_tries_no_build(install):
    builders = install(CPU)
    open_device(Engine())
    open_device(Engine())
    assert builders == ["CPU"]


def test_no_wheel_is_advised_on_arm(install, monkeypatch):
    install()
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    with pytest.raises(Unavailable, match="install PoCL") as refusal:
        open_device(Engine())
    assert "pip install" not in str(refusal.value)


def test_our_kernel_that_a_compiler_refuses_is_skipped(tmp_path):
    (tmp_path / "kernel.cl").write_text("#error beyond this compiler")
    with pytest.raises(Unsupported, match="beyond this compiler"):
        open_device(Engine()).program(tmp_path / "kernel.cl", {})


@pytest.fixture
def gpu():
    """The device at hand, taken for a GPU."""
    device = open_device(Engine())
    queue = cl.CommandQueue(device.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    return replace(device, kind="gpu", queue=queue, knobs=Knobs("gpu", "", ""), programs={})


def test_a_clock_whose_events_last_a_nanosecond_is_not_used(gpu, monkeypatch):
    def enqueue(launch, queue):
        cl.enqueue_nd_range_kernel(queue, launch.kernel, launch.items, launch.group)
        queued = cl.command_execution_status.QUEUED
        return SimpleNamespace(profile=SimpleNamespace(start=2, end=3), command_execution_status=queued)

    monkeypatch.setattr(Launch, "enqueue", enqueue)
    call = ClCall(gpu, {})
    call.launch(gpu.build("kernel void nothing(void) {}"), "nothing", (1,), (1,))
    assert all(call.seconds(1) != pytest.approx(1e-9) for _ in range(5))


@pytest.fixture
def groups_launched(monkeypatch):
    """Makes every kernel one that runs in groups of at most 64, and lists the sizes that are launched."""
    sizes = []
    query = cl.Kernel.get_work_group_info

    def get_work_group_info(kernel, name, device):
        return 64 if name == cl.kernel_work_group_info.WORK_GROUP_SIZE else query(kernel, name, device)

    def seconds(call, calls):
        sizes.extend(launch.group[0] for launch in call.launches)
        return 1.0

    monkeypatch.setattr(cl.Kernel, "get_work_group_info", get_work_group_info)
    monkeypatch.setattr(ClCall, "seconds", seconds)
    return sizes


def test_limits_are_measured_within_each_kernels_group_size(gpu, groups_launched, monkeypatch):
    monkeypatch.setattr(limits, "WORKING_SETS", (1 << 16,))
    limits.measure(replace(gpu, compute_capability=0, ptx=0))
    assert max(groups_launched) == 64
