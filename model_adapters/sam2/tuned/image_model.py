"""Tuning a whole SAM 2 model, in its image or its video form."""

from typing import Any

from model_adapters.runtime.linear import tune_linear
from model_adapters.runtime.replace import replace
from model_adapters.sam2.tuned.hiera import tune_hiera
from model_adapters.sam2.tuned.mask_decoder import FoldedAttention, MaskDecoder, MaskEmbedding


def tune_sam2(model: Any) -> None:
    tune_linear(model)
    tune_hiera(model.vision_encoder)
    transformer = model.mask_decoder.transformer
    crossing = [transformer.final_attn_token_to_image]
    for layer in transformer.layers:
        crossing += [layer.cross_attn_token_to_image, layer.cross_attn_image_to_token]
    # The video model has copies of the image model's classes, so these are found by place and not by type.
    for attention in crossing:
        replace(attention, type(attention), FoldedAttention)
    replace(model, type(model.prompt_encoder.mask_embed), MaskEmbedding)
    replace(model, type(model.mask_decoder), MaskDecoder)
