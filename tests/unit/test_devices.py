"""The device rule, with the hardware's answers injected."""

import logging
from types import SimpleNamespace

import pytest

from backend.cli.up import planned_workers
from backend.errors import InputError
from backend.settings import read_settings
from backend.worker.runtime.environment import usable_cores
from model_adapters.runtime.devices import DEVICE_NAMES, REFERENCE, Placement, resolve, usable_devices
from tests.support.processes import samdino


class FakeTorch:
    def __init__(self, gpus=0, metal=False, allocation_error=None):
        self.allocations, self._error = [], allocation_error
        self.cuda = SimpleNamespace(is_available=lambda: gpus > 0, device_count=lambda: gpus)
        self.backends = SimpleNamespace(mps=SimpleNamespace(is_available=lambda: metal))

    def zeros(self, *shape, device):
        self.allocations.append((shape, device))
        if self._error:
            raise self._error


@pytest.mark.parametrize(
    "name", ["gpu", "auto", "CUDA", "cuda:", "cuda:x", "cuda:-1", "cuda:N", "cuda:01", "mps:0", "cpu "]
)
def test_an_unknown_device_is_refused_with_the_legal_names(name):
    with pytest.raises(ValueError, match="cpu, cuda, cuda:N, mps"):
        Placement(name)


@pytest.mark.parametrize("device", ["cpu", "mps"])
def test_fp16_off_cuda_is_refused_with_the_precisions_that_run(device):
    with pytest.raises(ValueError, match=f"{device} does not run in 'fp16'. It runs in: fp32, bf16"):
        Placement(device, "fp16")


def test_the_default_is_the_cpu_in_fp32():
    assert read_settings().placement == Placement("cpu", "fp32")


@pytest.mark.parametrize(
    "asked", [Placement("cuda", "fp16"), Placement("cuda:1", "bf16"), Placement("mps"), Placement("cpu", "bf16")]
)
def test_a_present_device_is_kept_without_a_word(asked, caplog):
    assert resolve(FakeTorch(gpus=2, metal=True), asked, "w") == asked
    assert not caplog.records


@pytest.mark.parametrize(
    ("torch", "asked"),
    [
        (FakeTorch(), Placement("cuda", "fp16")),
        (FakeTorch(gpus=1), Placement("cuda:1", "fp16")),
        (FakeTorch(gpus=1), Placement("cuda:3")),
        (FakeTorch(), Placement("mps", "bf16")),
        (FakeTorch(metal=True, allocation_error=RuntimeError("an Intel Mac")), Placement("mps")),
    ],
)
def test_an_absent_device_becomes_the_cpu_in_fp32_with_one_warning(torch, asked, caplog):
    assert resolve(torch, asked, "box-batch-1") == REFERENCE
    (record,) = caplog.records
    assert record.levelno == logging.WARNING
    assert all(part in record.message for part in ("box-batch-1", str(asked), "cpu/fp32"))


def test_only_a_runtime_error_means_that_metal_is_absent():
    with pytest.raises(KeyError):
        resolve(FakeTorch(metal=True, allocation_error=KeyError()), Placement("mps"), "w")


@pytest.mark.parametrize("error", [None, RuntimeError()])
def test_metal_is_probed_once_with_one_element(error):
    torch = FakeTorch(metal=True, allocation_error=error)
    for _ in range(3):
        resolve(torch, Placement("mps"), "w")
    assert torch.allocations == [((1,), "mps")]


def test_the_probe_of_one_torch_says_nothing_of_another():
    assert resolve(FakeTorch(metal=True), Placement("mps"), "w").device == "mps"
    assert resolve(FakeTorch(metal=True, allocation_error=RuntimeError()), Placement("mps"), "w").device == "cpu"


@pytest.mark.parametrize(("device", "metal"), [("cpu", True), ("cuda", True), ("cuda:5", True), ("mps", False)])
def test_metal_is_not_probed_without_need(device, metal):
    torch = FakeTorch(gpus=1, metal=metal)
    resolve(torch, Placement(device), "w")
    assert torch.allocations == []


def test_usable_devices_are_listed_by_their_own_names():
    assert usable_devices(FakeTorch(gpus=2, metal=True)) == ["cpu", "cuda:0", "cuda:1", "mps"]
    assert usable_devices(FakeTorch(metal=True, allocation_error=RuntimeError())) == ["cpu"]


def test_the_detector_can_sit_on_another_device_in_a_precision_that_runs_there():
    settings = read_settings(device="cuda", precision="fp16", detector_device="cpu")
    assert settings.placement == Placement("cuda", "fp16")
    assert settings.detector_placement == REFERENCE


def test_up_takes_a_device_for_each_worker():
    settings = read_settings(workers="interactive=cuda:0/fp16, interactive=cuda:1,batch", device="mps")
    assert [f"{lane} {placement}" for lane, placement in planned_workers(settings)] == [
        "interactive cuda:0/fp16",
        "interactive cuda:1/fp32",
        "batch mps/fp32",
        "video mps/fp32",
    ]


@pytest.mark.parametrize(
    ("workers", "message"),
    [("clicks=cpu", "interactive, batch, video"), ("batch=gpu", "cuda:N"), ("batch=mps/fp16", "fp32, bf16")],
)
def test_a_wrong_worker_list_names_what_is_legal(workers, message):
    with pytest.raises(InputError, match=message):
        planned_workers(read_settings(workers=workers))


@pytest.mark.parametrize(
    "arguments", [["up", "--device", "gpu"], ["worker", "--lane", "batch", "--detector-device", "auto"]]
)
def test_commands_refuse_a_wrong_device_at_start_up(arguments):
    done = samdino(*arguments)
    assert done.returncode == 1
    assert ", ".join(DEVICE_NAMES) in done.stderr
    assert "Traceback" not in done.stderr


def test_the_help_lists_the_devices():
    assert ", ".join(DEVICE_NAMES) in " ".join(samdino("up", "--help").stdout.split())


def test_a_container_quota_limits_the_cores(tmp_path):
    (tmp_path / "cpu.max").write_text("max 100000\n")
    assert usable_cores(tmp_path) == usable_cores(tmp_path / "none")
    (tmp_path / "cpu.max").write_text("150000 100000\n")
    assert usable_cores(tmp_path) == 1
