"""The fp32 islands, and the check that a model agrees with the CPU before it serves."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from model_adapters.errors import ModelError
from model_adapters.runtime.devices import REFERENCE, Placement
from model_adapters.runtime.precision import cast_with_islands, guard_is_on, inference
from model_adapters.runtime.self_check import checked


def test_an_island_computes_in_fp32_returns_bf16_and_leaves_the_rest_alone():
    model = nn.Sequential(nn.Linear(4, 4), nn.Sequential(nn.Linear(4, 4)), nn.Linear(4, 4))
    keys, exact = list(model.state_dict()), model[1][0].weight.clone()
    cast_with_islands(model, torch.bfloat16, ["1"])
    seen = {}
    for name, module in model.named_modules():
        module.register_forward_hook(lambda _, __, output, name=name: seen.update({name: output.dtype}))

    model(torch.ones(1, 4, dtype=torch.bfloat16))

    assert seen == {
        "0": torch.bfloat16,
        "1.0": torch.float32,
        "1": torch.bfloat16,
        "2": torch.bfloat16,
        "": torch.bfloat16,
    }
    assert list(model.state_dict()) == keys
    assert torch.equal(model[1][0].weight, exact)


@pytest.mark.parametrize(
    ("placement", "forced", "expected"),
    [
        (Placement("mps", "bf16"), None, True),
        (Placement("mps", "bf16"), False, False),
        (Placement("cpu", "bf16"), None, False),
        (Placement("cuda", "bf16"), None, False),
        (Placement("cpu", "bf16"), True, True),
        (Placement("mps"), True, False),
        (Placement("cuda", "fp16"), True, False),
    ],
)
def test_the_guard_turns_itself_on_only_for_mps_in_bf16(placement, forced, expected):
    assert guard_is_on(placement, forced) is expected


def test_a_call_inside_another_does_not_inherit_its_autocast():
    with inference(Placement("cpu", "bf16"), autocast=True):
        with inference(REFERENCE):
            inner = torch.ones(2, 2) @ torch.ones(2, 2)
        outer = torch.ones(2, 2) @ torch.ones(2, 2)
    assert inner.dtype == torch.float32
    assert outer.dtype == torch.bfloat16


def test_running_out_of_memory_names_the_fix():
    with pytest.raises(ModelError, match="--cache-mb"), inference(REFERENCE):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")


class Hardware:
    """Gives a wrong answer on some placements, and fails on others."""

    def __init__(self, folder, wrong=(), failing=()):
        self.folder, self.wrong, self.failing, self.asked = folder, wrong, failing, []

    def ask(self, model):
        self.asked.append(str(model.placement))
        if str(model.placement) in self.failing:
            raise NotImplementedError("no such operator")
        return np.arange(100) < (60 if str(model.placement) in self.wrong else 50)

    def load(self, placement, name="model"):
        return str(checked(lambda at: SimpleNamespace(placement=at), self.ask, placement, self.folder, name).placement)


@pytest.mark.parametrize("placement", [REFERENCE, Placement("cuda")])
def test_fp32_off_mps_is_not_checked(placement, tmp_path):
    hardware = Hardware(tmp_path)
    assert hardware.load(placement) == str(placement)
    assert hardware.asked == []


@pytest.mark.parametrize(
    ("asked", "wrong", "failing", "expected"),
    [
        (Placement("mps", "bf16"), [], [], "mps/bf16"),
        (Placement("mps", "bf16"), ["mps/bf16"], [], "mps/fp32"),
        (Placement("mps", "bf16"), ["mps/bf16", "mps/fp32"], [], "cpu/fp32"),
        (Placement("mps"), [], ["mps/fp32"], "cpu/fp32"),
        (Placement("cuda:1", "fp16"), ["cuda:1/fp16"], [], "cuda:1/fp32"),
        (Placement("cpu", "bf16"), ["cpu/bf16"], [], "cpu/fp32"),
    ],
)
def test_a_model_that_disagrees_steps_down_and_warns(asked, wrong, failing, expected, tmp_path, caplog):
    assert Hardware(tmp_path, wrong, failing).load(asked) == expected
    assert [record.levelname for record in caplog.records] == ["WARNING"] * len(wrong + failing)


def test_verdicts_are_remembered_for_each_model_and_torch_version(tmp_path, monkeypatch):
    asked = Placement("mps", "bf16")
    Hardware(tmp_path, wrong=["mps/bf16"]).load(asked)

    later = Hardware(tmp_path)
    assert later.load(asked) == "mps/fp32"
    assert later.asked == []
    assert later.load(asked, "another model") == "mps/bf16"
    monkeypatch.setattr(torch, "__version__", "99")
    assert later.load(asked) == "mps/bf16"
