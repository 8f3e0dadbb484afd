"""SAM 2 as a tracker. A track keeps only what the model reads back, so its memory does not grow."""

from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import Sam2VideoModel
from transformers.models.sam2_video.modeling_sam2_video import NO_OBJ_SCORE, get_1d_sine_pe

from model_adapters.interfaces import SAM_INPUT_PX, Box, Embedding, Logits, Pause
from model_adapters.runtime.devices import Placement
from model_adapters.runtime.pauses import add_pauses
from model_adapters.runtime.precision import inference
from model_adapters.sam2.hub_segmenter import HubSegmenter
from model_adapters.sam2.tuned.memory_attention import tune_memory_attention


@dataclass
class _Track:
    """Memories [4096, 64] and pointers [256] of the prompted frame, and of the latest frames, newest first."""

    first_memory: Tensor
    first_pointer: Tensor
    memories: deque[Tensor]
    pointers: deque[Tensor]
    steps: int = 0


def read_sam2_video(folder: Path) -> Sam2VideoModel:
    model, report = Sam2VideoModel.from_pretrained(
        folder, dtype=torch.float32, use_safetensors=True, output_loading_info=True
    )
    if report["missing_keys"]:
        raise ValueError("it lacks the weights for video.")
    return model


class Sam2Tracker(HubSegmenter):
    def __init__(
        self, name: str, model: Any, placement: Placement, islands: tuple[str, ...] = (), pause: Pause | None = None
    ) -> None:
        side = model.backbone_feature_sizes[-1]
        positions = model.vision_encoder.neck.position_encoding(
            (1, model.hidden_dim, *side), placement.device, torch.float32
        )
        self._frame_positions = _tokens(positions)[:, None]
        self._memory_positions = _tokens(
            model.memory_encoder.position_encoding((1, model.mem_dim, *side), placement.device, torch.float32)
        )
        super().__init__(name, model, placement, islands, pause)
        if placement.kind == "cpu":
            tune_memory_attention(model)
            model.memory_encoder.to(memory_format=torch.channels_last)
        add_pauses(model.memory_attention, pause)

    def start(self, frame: Embedding, box: Box) -> _Track:
        with inference(self.placement):
            _, memory, pointer = self._observe(frame, frame.tensors[-1], *self.prompt_tensors(box), prompted=True)
        config = self.model.config
        return _Track(
            memory,
            pointer,
            deque(maxlen=config.num_maskmem - 1),
            deque(maxlen=config.max_object_pointers_in_encoder - 1),
        )

    def step(self, frame: Embedding, track: _Track) -> Logits | None:
        with inference(self.placement, autocast=True):
            recalled = self._recall(frame, track).float()
        with inference(self.placement):
            no_point = torch.zeros(1, 1, 2, device=self.placement.device)
            no_label = torch.full((1, 1), -1, dtype=torch.int32, device=self.placement.device)
            logits, memory, pointer = self._observe(frame, recalled, no_point, no_label, prompted=False)
        track.memories.appendleft(memory)
        track.pointers.appendleft(pointer)
        track.steps += 1
        return logits

    def save(self, frame: Embedding, file: IO[bytes]) -> None:
        torch.save(frame.tensors, file)

    def restore(self, file: IO[bytes]) -> Embedding:
        return Embedding(torch.load(file, weights_only=True))

    def _plain(self, frame: Embedding) -> Tensor:
        """The coarse features without the mark that says "no memory"."""
        return frame.tensors[-1] - self.model.no_memory_embedding.view(1, -1, 1, 1)

    def _recall(self, frame: Embedding, track: _Track) -> Tensor:
        """The frame's coarse features after attending to the track's past."""
        model, ages = self.model, self.model.memory_temporal_positional_encoding[:, 0]
        memories = [track.first_memory, *track.memories]
        positions = [self._memory_positions + ages[age - 1] for age in range(len(memories))]

        pointers = torch.stack([track.first_pointer, *track.pointers])
        steps_ago = pointers.new_tensor([track.steps + 1, *range(1, len(pointers))])
        when = get_1d_sine_pe(steps_ago / (model.config.max_object_pointers_in_encoder - 1), model.hidden_dim)
        pointer_tokens = pointers.view(-1, model.mem_dim)
        positions.append(
            model.temporal_positional_encoding_projection_layer(when).repeat_interleave(
                model.hidden_dim // model.mem_dim, 0
            )
        )

        features = self._plain(frame)
        recalled = model.memory_attention(
            current_vision_features=_tokens(features)[:, None],
            current_vision_position_embeddings=self._frame_positions,
            memory=torch.cat([*memories, pointer_tokens])[:, None],
            memory_posision_embeddings=torch.cat(positions)[:, None],  # Sic.
            num_object_pointer_tokens=len(pointer_tokens),
        )
        return recalled.reshape(1, *features.shape[2:], -1).permute(0, 3, 1, 2)

    def _observe(
        self, frame: Embedding, coarse: Tensor, points: Tensor, labels: Tensor, *, prompted: bool
    ) -> tuple[Logits | None, Tensor, Tensor]:
        """Decode the object, and give its mask if it is in view, with the memory and the pointer to keep."""
        model = self.model
        masks, scores, tokens, presence = self.run_decoder(
            (*frame.tensors[:-1], coarse), points, labels, None, multimask=not prompted
        )
        best, in_view = int(scores.argmax()), bool(presence > 0)
        grid = masks[best] if in_view else torch.full_like(masks[best], NO_OBJ_SCORE)
        pointer = model.object_pointer_proj(tokens[best]) if in_view else model.no_object_pointer[0]

        mask = functional.interpolate(grid[None, None], SAM_INPUT_PX, mode="bilinear")
        mask = (mask > 0).float() if prompted else mask.sigmoid()
        mask = mask * model.config.sigmoid_scale_for_mem_enc + model.config.sigmoid_bias_for_mem_enc
        memory = _tokens(model.memory_encoder(self._plain(frame), mask)[0])
        if not in_view and model.occlusion_spatial_embedding_parameter is not None:
            memory = memory + model.occlusion_spatial_embedding_parameter
        return Logits(grid.cpu().numpy(), float(scores[best])) if in_view else None, memory, pointer


def _tokens(feature_map: Tensor) -> Tensor:
    """[1, C, H, W] to [H * W, C]."""
    return feature_map[0].flatten(1).T.contiguous()
