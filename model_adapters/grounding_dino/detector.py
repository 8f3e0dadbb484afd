"""Grounding DINO as a detector of phrases."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from PIL.Image import Image

from model_adapters.errors import ModelError
from model_adapters.grounding_dino.tuned import tune_grounding_dino
from model_adapters.interfaces import Detection
from model_adapters.runtime.precision import inference
from model_adapters.runtime.transformers_detector import TransformersDetector, best_phrases

_SEPARATORS_TO_SPACES = str.maketrans(".?", "  ")


@dataclass(frozen=True)
class Caption:
    """One prompt of the form `a cat. a dog.`, and the tokens that each of its phrases covers."""

    token_ids: list[int]
    first_phrase: int
    spans: list[slice]


def captions(tokenizer: Any, phrases: Sequence[str], max_tokens: int) -> Iterator[Caption]:
    """Spread the phrases over as many prompts as they need, since the model cuts a long one silently."""
    stop = tokenizer.convert_tokens_to_ids(".")
    texts = [phrase.lower().translate(_SEPARATORS_TO_SPACES) for phrase in phrases]
    token_ids, first = [tokenizer.cls_token_id], 0
    spans: list[slice] = []
    for index, tokens in enumerate(tokenizer(texts, add_special_tokens=False).input_ids):
        if not 0 < len(tokens) <= max_tokens - 3:
            raise ModelError(f"The phrase {phrases[index][:60]!r} has no words, or too many. Use a few plain words.")
        if len(token_ids) + len(tokens) + 2 > max_tokens:
            yield Caption([*token_ids, tokenizer.sep_token_id], first, spans)
            token_ids, first, spans = [tokenizer.cls_token_id], index, []
        spans.append(slice(len(token_ids), len(token_ids) + len(tokens)))
        token_ids += [*tokens, stop]
    yield Caption([*token_ids, tokenizer.sep_token_id], first, spans)


class GroundingDino(TransformersDetector):
    default_threshold = 0.35
    tune = staticmethod(tune_grounding_dino)

    def detect(self, image: Image, phrases: Sequence[str], threshold: float) -> list[Detection]:
        found = []
        with inference(self.placement, autocast=True):
            pixels = self.pixels(image).to(self.placement.device)
            for caption in captions(self.processor.tokenizer, phrases, self.model.config.max_text_len):
                output = self.model(
                    pixel_values=pixels, input_ids=torch.tensor([caption.token_ids], device=pixels.device)
                )
                logits = torch.stack([output.logits[0, :, span].amax(1) for span in caption.spans], 1)
                found += best_phrases(output.pred_boxes[0], logits, threshold, caption.first_phrase)
        return found
