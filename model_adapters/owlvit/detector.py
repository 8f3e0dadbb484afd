"""OWL-ViT as a detector of phrases."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from cachetools import LRUCache, cachedmethod
from PIL.Image import Image
from torch import Tensor

from model_adapters.interfaces import Detection
from model_adapters.runtime.linear import tune_linear
from model_adapters.runtime.precision import inference
from model_adapters.runtime.transformers_detector import TransformersDetector, best_phrases

_PHRASES_PER_BATCH = 64


class OwlVit(TransformersDetector):
    default_threshold = 0.12
    tune = staticmethod(tune_linear)

    def detect(self, image: Image, phrases: Sequence[str], threshold: float) -> list[Detection]:
        with inference(self.placement, autocast=True):
            feature_map = self._feature_map(image)
            features = feature_map.flatten(1, 2)
            logits, _ = self.model.class_predictor(features, self._queries(tuple(phrases))[None])
            return best_phrases(self.model.box_predictor(features, feature_map)[0], logits[0], threshold)

    def _feature_map(self, image: Image) -> Tensor:
        """The image's features, which are nearly all of the work. They are kept, since any phrases can use them."""
        pixels = self.pixels(image)
        key = hashlib.sha256(pixels.contiguous().numpy().data).digest()
        if (feature_map := self._recent_features.get(key)) is None:
            feature_map, _ = self.model.image_embedder(pixels.to(self.placement.device))
            self._recent_features[key] = feature_map
        return feature_map

    @cached_property
    def _recent_features(self) -> LRUCache[bytes, Tensor]:
        return LRUCache(16)  # 2 MB each.

    @cached_property
    def _recent_queries(self) -> LRUCache[Any, Tensor]:
        return LRUCache(32)

    @cachedmethod(lambda self: self._recent_queries)
    def _queries(self, phrases: tuple[str, ...]) -> Tensor:
        text = self.processor.tokenizer(
            [f"a photo of a {phrase}" for phrase in phrases],
            padding="max_length",
            truncation=True,
            max_length=self.model.config.text_config.max_position_embeddings,
            return_tensors="pt",
        ).to(self.placement.device)
        batches = zip(
            text.input_ids.split(_PHRASES_PER_BATCH), text.attention_mask.split(_PHRASES_PER_BATCH), strict=True
        )
        return torch.cat([self.model.owlvit.get_text_features(*batch).pooler_output for batch in batches])
