"""SAM 2 from a `.pt` checkpoint of Meta's training code, run by the `sam2` package."""

import pickle
from pathlib import Path

import torch
from torch import Tensor

from model_adapters.errors import ModelError
from model_adapters.interfaces import Pause
from model_adapters.runtime.devices import Placement
from model_adapters.runtime.linear import tune_linear
from model_adapters.runtime.pauses import add_pauses
from model_adapters.runtime.precision import cast_with_islands
from model_adapters.sam2.segmenter import Sam2Segmenter

ISLANDS = ("trunk.patch_embed", "trunk.blocks.0.attn", "trunk.blocks.0.mlp", "trunk.blocks.*.norm?")
"""The hub segmenter's islands, under this package's names."""


class CheckpointSegmenter(Sam2Segmenter):
    def __init__(
        self, path: Path, config: str, placement: Placement, islands: tuple[str, ...] = (), pause: Pause | None = None
    ) -> None:
        self.name, self.placement = str(path), placement
        self.model = _build(config)
        try:
            weights = torch.load(path, map_location="cpu", weights_only=True)
            self.model.load_state_dict(weights.get("model", weights))
        except FileNotFoundError:
            raise ModelError(f"There is no checkpoint at {path}. Check --segmenter.") from None
        except (pickle.UnpicklingError, EOFError):
            raise ModelError(
                f"{path.name} is damaged or holds more than weights, and other objects are never unpickled. "
                "Save it as torch.save({'model': model.state_dict()}, path)."
            ) from None
        except RuntimeError as error:
            raise ModelError(
                f"{path.name} is damaged or does not fit {config}. "
                "Give --segmenter-config the config it was trained with."
            ) from error
        self.model.requires_grad_(False).to(placement.device)
        cast_with_islands(self.model.image_encoder, placement.dtype(torch), islands)
        if placement.kind == "cpu":
            tune_linear(self.model)
        add_pauses(self.model.image_encoder, pause)
        self._positions = self.model.sam_prompt_encoder.get_dense_pe()

    def encode(self, pixels: Tensor) -> tuple[Tensor, ...]:
        fine, middle, coarse = self.model.image_encoder(pixels)["backbone_fpn"]
        decoder, no_memory = self.model.sam_mask_decoder, self.model.no_mem_embed.view(1, -1, 1, 1)
        return decoder.conv_s0(fine.float()), decoder.conv_s1(middle.float()), coarse.float() + no_memory

    def predict(
        self, features: tuple[Tensor, ...], points: Tensor, labels: Tensor, feedback: Tensor | None, *, multimask: bool
    ) -> tuple[Tensor, Tensor]:
        sparse, dense = self.model.sam_prompt_encoder((points, labels), None, feedback)
        masks, scores, *_ = self.model.sam_mask_decoder(
            features[-1], self._positions, sparse, dense, multimask, False, features[:-1]
        )
        return masks[0], scores[0]


def _build(config: str):  # type: ignore[no-untyped-def]  # The package has no types.
    try:
        import sam2
        from sam2.build_sam import build_sam2
    except ImportError:
        raise ModelError(
            "A .pt checkpoint needs the sam2 extra. In a clone: SAM2_BUILD_CUDA=0 pip install '.[worker,sam2]'"
        ) from None
    root = Path(sam2.__file__).parent
    known = {
        file.stem: file for file in sorted(root.glob("configs/*/*_hiera_*.yaml")) if "training" not in file.parent.name
    }
    if (file := known.get(Path(config).name.removesuffix(".yaml"))) is None:
        raise ModelError(f"A .pt checkpoint needs --segmenter-config, one of: {', '.join(known)}. Got {config!r}.")
    return build_sam2(file.relative_to(root).as_posix(), device="cpu")
