"""Grounding DINO with its real tokenizer and random weights."""

import torch
from huggingface_hub import snapshot_download
from transformers import (
    AutoTokenizer,
    GroundingDinoConfig,
    GroundingDinoForObjectDetection,
    GroundingDinoImageProcessor,
    GroundingDinoProcessor,
)


def tokenizer():
    return AutoTokenizer.from_pretrained(
        snapshot_download("google-bert/bert-base-uncased", allow_patterns=["config.json", "tokenizer*", "vocab.txt"])
    )


def write_random_dino(folder, full_size=False):
    torch.manual_seed(0)
    config, images = GroundingDinoConfig(), GroundingDinoImageProcessor()
    if not full_size:
        config.encoder_layers = config.decoder_layers = 2
        config.text_config.num_hidden_layers, config.num_queries = 1, 30
        images = GroundingDinoImageProcessor(size={"shortest_edge": 256, "longest_edge": 400})
    model = GroundingDinoForObjectDetection(config)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            # These start at or near zero, where a mistake in the tuned modules would not show.
            if name.endswith(
                ("vision_param", "text_param", "sampling_offsets.weight", "attention_weights.weight", "_proj.bias")
            ):
                parameter.normal_(0, 0.05)
        model.model.decoder.layer_norm.weight.fill_(0.1)  # Keeps the scores away from 0 and 1.
    model.save_pretrained(folder)
    GroundingDinoProcessor(images, tokenizer()).save_pretrained(folder)
    return folder
