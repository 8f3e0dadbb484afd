"""Which of the image encoder's submodules cause bf16's error. The guard's islands are chosen from this."""

import copy
import time

import numpy as np
from PIL import Image

from tests.support.processes import SAM


def run(bench):
    """Keep one group of submodules in fp32 at a time, and see how much of the error goes."""
    import torch

    from model_adapters.hub import locate
    from model_adapters.interfaces import Point
    from model_adapters.runtime.devices import REFERENCE, Placement
    from model_adapters.sam2.hub_segmenter import ISLANDS, HubSegmenter, read_sam2

    model, images = read_sam2(locate(SAM)), [Image.open(bench.new_image()[0]) for _ in range(3)]
    spots = [(Point(x / 100, y / 100),) for x, y in (bench.spot() for _ in range(8))]

    def measure(placement, names=()):
        """The coarse features, the scores of each click's three masks, and the encoder's time."""
        segmenter, seconds, features, scores = HubSegmenter(SAM, copy.deepcopy(model), placement, names), [], [], []
        for image in images:
            start = time.perf_counter()
            tensors = segmenter.embed(image).tensors
            seconds.append(time.perf_counter() - start)
            features.append(tensors[-1])
            with torch.inference_mode():
                scores += [
                    segmenter.predict(tensors, *segmenter.prompt_tensors(spot), None, multimask=True)[1]
                    for spot in spots
                ]
        return torch.cat(features), torch.stack(scores), min(seconds)

    exact_features, exact_scores, _ = measure(REFERENCE)

    def errors(names):
        features, scores, seconds = measure(Placement("cpu", "bf16"), names)
        return np.array(
            [(features - exact_features).square().mean().item(), (scores - exact_scores).abs().mean().item(), seconds]
        )

    blocks = range(len(model.vision_encoder.backbone.blocks))
    parts = [
        "backbone.patch_embed",
        "neck",
        *(f"backbone.blocks.{n}.{part}" for n in blocks for part in ("attn", "mlp")),
    ]
    groups = {name: (name,) for name in parts}
    groups["every layer norm"] = tuple(f"backbone.blocks.{n}.layer_norm{k}" for n in blocks for k in (1, 2))
    groups["the guard"] = ISLANDS
    plain = errors(())
    print(
        f"Without islands: the three scores are off by {plain[1]:.5f} on average; "
        f"the encoder takes {plain[2] * 1000:.0f} ms"
    )
    print(f"{'In fp32':<28}{'feature error':>14}{'score error':>13}{'time':>7}")
    for name, shares in sorted(
        ((name, errors(names) / plain - 1) for name, names in groups.items()), key=lambda row: row[1][0]
    ):
        print(f"{name:<28}{shares[0]:>+14.0%}{shares[1]:>+13.0%}{shares[2]:>+7.0%}")
