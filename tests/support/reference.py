"""The `sam2` package on the hub's weights: the reference for parity tests and benchmarks."""

import re

import numpy as np
import torch
from safetensors.torch import load_file

from model_adapters.hub import locate

CONFIG = "configs/sam2.1/sam2.1_hiera_t.yaml"

RENAMES = [
    (r"^vision_encoder\.backbone", "image_encoder.trunk"),
    (r"^vision_encoder\.neck\.convs\.(\d+)", r"image_encoder.neck.convs.\1.conv"),
    (r"patch_embed\.projection", "patch_embed.proj"),
    (r"\.mlp\.proj_in", ".mlp.layers.0"),
    (r"\.mlp\.proj_out", ".mlp.layers.1"),
    (r"(_head|_mlps\.\d|^object_pointer_proj)\.layers\.0", r"\1.layers.1"),
    (r"\.proj_in", ".layers.0"),
    (r"\.proj_out", ".layers.2"),
    (r"\.o_proj", ".out_proj"),
    (r"upscale_conv1", "output_upscaling.0"),
    (r"upscale_layer_norm", "output_upscaling.1"),
    (r"upscale_conv2", "output_upscaling.3"),
    (r"mask_embed\.conv(\d)", lambda m: f"mask_downscaling.{3 * (int(m[1]) - 1)}"),
    (r"mask_embed\.layer_norm(\d)", lambda m: f"mask_downscaling.{3 * int(m[1]) - 2}"),
    (r"mask_downsampler\.layers\.(\d)\.conv", lambda m: f"mask_downsampler.encoder.{3 * int(m[1])}"),
    (r"mask_downsampler\.layers\.(\d)\.layer_norm", lambda m: f"mask_downsampler.encoder.{3 * int(m[1]) + 1}"),
    (r"mask_downsampler\.final_conv", "mask_downsampler.encoder.12"),
    (r"layer_norm", "norm"),
    (r"memory_fuser", "fuser"),
    (r"depthwise_conv", "dwconv"),
    (r"pointwise_conv", "pwconv"),
    (r"\.scale$", ".gamma"),
    (r"memory_encoder\.feature_projection", "memory_encoder.pix_feat_proj"),
    (r"memory_encoder\.projection", "memory_encoder.out_proj"),
    (r"shared_embedding\.positional_embedding", "pe_layer.positional_encoding_gaussian_matrix"),
    (r"^(mask_decoder|prompt_encoder)", r"sam_\1"),
    (r"^memory_temporal_positional_encoding", "maskmem_tpos_enc"),
    (r"^no_memory_embedding", "no_mem_embed"),
    (r"^no_memory_positional_encoding", "no_mem_pos_enc"),
    (r"^no_object_pointer", "no_obj_ptr"),
    (r"^object_pointer_proj", "obj_ptr_proj"),
    (r"^occlusion_spatial_embedding_parameter", "no_obj_embed_spatial"),
    (r"^temporal_positional_encoding_projection_layer", "obj_ptr_tpos_proj"),
]


def write_checkpoint(model, path):
    """Write a hub model as a `.pt` file. `build_sam2` loads strictly, so a wrong name fails there."""
    weights = load_file(locate(model) / "model.safetensors")
    del weights["shared_image_embedding.positional_embedding"]  # A copy of the prompt encoder's.
    points = weights.pop("prompt_encoder.point_embed.weight")
    state = {
        f"sam_prompt_encoder.point_embeddings.{index}.weight": row[None].clone() for index, row in enumerate(points)
    }
    for key, value in weights.items():
        for pattern, replacement in RENAMES:
            key = re.sub(pattern, replacement, key)
        state[key] = value
    torch.save({"model": state}, path)
    return path


def image_predictor(checkpoint):
    from sam2.build_sam import build_sam2
    from sam2.sam2_image_predictor import SAM2ImagePredictor

    return SAM2ImagePredictor(build_sam2(CONFIG, str(checkpoint), device="cpu"))


def video_predictor(checkpoint):
    from sam2.build_sam import build_sam2_video_predictor

    return build_sam2_video_predictor(CONFIG, str(checkpoint), device="cpu")


def click(predictor, points_xy, positives, previous=None):
    """One step of our click policy. Gives the mask, and the logits for the next step."""
    masks, scores, logits = predictor.predict(
        np.array(points_xy), np.array(positives, int), mask_input=previous, multimask_output=len(positives) == 1
    )
    return masks[scores.argmax()] > 0, logits[scores.argmax()][None]
