"""Each tuned module against the stock module that it replaces, on the inputs of a real forward pass."""

import copy

import pytest
import torch
from torch import nn
from transformers import GroundingDinoForObjectDetection

from model_adapters.grounding_dino.tuned import tune_grounding_dino
from model_adapters.hub import locate
from model_adapters.runtime import attention, linear
from model_adapters.sam2.tracker import read_sam2_video
from model_adapters.sam2.tuned.image_model import tune_sam2
from model_adapters.sam2.tuned.memory_attention import tune_memory_attention
from tests.support.processes import SAM


@pytest.fixture(autouse=True, params=[True, False], ids=["onednn", "blas"])
def either_library(request, monkeypatch):
    """Which one runs depends on the processor, so both are tested on any."""
    for module in (linear, attention):
        monkeypatch.setattr(module, "onednn_is_faster", lambda _: request.param)
    torch.manual_seed(0)
    with torch.inference_mode():
        yield


def tensors(value):
    if isinstance(value, torch.Tensor):
        return [value]
    return [
        tensor
        for item in (value.values() if hasattr(value, "values") else value)
        if item is not None
        for tensor in tensors(item)
    ]


def record(stock, tuned, run):
    """Run the stock model, and keep the first and last call of each kind of module that was replaced."""
    calls, hooks = {}, []
    for name, module in stock.named_modules():
        if (kind := type(tuned.get_submodule(name))) is not type(module):

            def keep(_, arguments, options, output, name=name, kind=kind):
                call = copy.deepcopy((name, arguments, options, output))
                calls.setdefault((kind, "first"), call)
                calls[kind, "last"] = call
                if "Attention" in kind.__name__:
                    calls[
                        kind,
                        str(
                            [
                                tensor.shape
                                for tensor in tensors(
                                    [*arguments[:1], options.get("query"), options.get("hidden_states")]
                                )
                            ]
                        ),
                    ] = call

            hooks.append(module.register_forward_hook(keep, with_kwargs=True))
    with torch.inference_mode():
        run(stock)
    for hook in hooks:
        hook.remove()
    return tuned, calls


def assert_parity(tuned, calls, expected_kinds):
    assert {kind.__name__ for kind, _ in calls} == expected_kinds
    for name, arguments, options, expected in calls.values():
        actual = tuned.get_submodule(name)(*copy.deepcopy(arguments), **options)
        for ours, theirs in zip(*map(results, (actual, expected)), strict=True):
            torch.testing.assert_close(
                ours,
                theirs,
                rtol=1e-3,
                atol=1e-4 * max(theirs.abs().max().item(), 1),
                msg=lambda text, name=name: f"{name}: {text}",
            )


def results(output):
    """Without the attention maps, which the tuned modules do not make."""
    if isinstance(output, tuple) and len(output) == 2:
        return [part[0] for part in output] if isinstance(output[0], tuple) else [output[0]]
    return tensors(output)


@pytest.fixture(scope="module")
def sam2():
    stock = read_sam2_video(locate(SAM)).eval()
    tuned = copy.deepcopy(stock)
    tune_sam2(tuned)
    tune_memory_attention(tuned)

    def run(model):
        *fine, coarse = model.get_image_embeddings(torch.randn(1, 3, 1024, 1024))
        positions = model.get_image_wide_positional_embeddings()
        for multimask in (True, False):
            sparse, dense = model.prompt_encoder(
                torch.rand(1, 1, 3, 2) * 1024, torch.tensor([[[1, 0, 1]]]), None, torch.randn(1, 1, 256, 256) * 9
            )
            model.mask_decoder(coarse, positions, sparse, dense, multimask, fine)
        model.memory_attention(
            torch.randn(4096, 1, 256), torch.randn(8200, 1, 64), torch.randn(4096, 1, 256), torch.randn(8200, 1, 64), 8
        )

    return record(stock, tuned, run)


@pytest.fixture(scope="module")
def dino(random_dino):
    stock = GroundingDinoForObjectDetection.from_pretrained(random_dino).eval()
    tuned = copy.deepcopy(stock)
    tune_grounding_dino(tuned)
    return record(
        stock,
        tuned,
        lambda model: model(torch.randn(1, 3, 400, 330), torch.tensor([[101, 4937, 1012, 6556, 2491, 1012, 102]])),
    )


def test_sam2s_tuned_modules(sam2):
    assert_parity(
        *sam2,
        {
            "TunedLinear",
            "Attention",
            "Block",
            "FeedForward",
            "Backbone",
            "FoldedAttention",
            "MaskEmbedding",
            "MaskDecoder",
            "MemoryAttention",
        },
    )


def test_grounding_dinos_tuned_modules(dino):
    assert_parity(*dino, {"TunedLinear", "DeformableSampling", "FoldedFusion"})


def test_deformable_sampling_reads_zeros_outside_the_image(dino):
    tuned = dino[0].model.encoder.layers[0].deformable_layer.self_attn.attn
    shapes = [(7, 5), (3, 2)]
    inputs = (
        torch.randn(1, 41, 2, 4),
        None,
        shapes,
        None,
        torch.rand(1, 3000, 2, 2, 3, 2) * 3 - 1,
        torch.rand(1, 3000, 2, 2, 3),
        64,
    )
    torch.testing.assert_close(tuned(*inputs), type(tuned).__base__.forward(tuned, *inputs), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("scale", [0, 1, 300])
@pytest.mark.parametrize("sizes", [(1,), (512, 3), (5, 1300, 513)])
def test_attending_part_by_part_equals_attending_to_all(sizes, scale):
    """At the largest scale, one part outweighs another by more than a float can hold."""
    queries, keys, values = torch.randn(200, 16) * scale, torch.randn(sum(sizes), 16), torch.randn(sum(sizes), 8)
    actual = attention.attend_to_parts(queries, zip(keys.split(sizes), values.split(sizes), strict=True), lambda: None)
    torch.testing.assert_close(actual, (queries @ keys.T / 4).softmax(-1) @ values, rtol=1e-3, atol=1e-3)


def test_tuning_one_model_changes_no_other():
    one, other = nn.Sequential(nn.Linear(2, 2)), nn.Sequential(nn.Linear(2, 2))
    linear.tune_linear(one)
    assert type(one[0]) is linear.TunedLinear
    assert type(other[0]) is nn.Linear
    assert type(nn.Linear(2, 2)) is nn.Linear
