"""What an interactive worker does for a click, and before one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from backend.errors import MediaError
from backend.jobs.requests import Click, Embed, PromptedObject, Regions
from backend.label_studio.config.targets import Target
from backend.label_studio.editor.results import Canvas
from backend.media.location import described
from backend.pool.messages import Urgency
from backend.worker.embeddings import EmbeddedImage, EmbeddingCache
from backend.worker.media_cache import CachedFile
from backend.worker.runtime.job import Job
from model_adapters.geometry import boxes
from model_adapters.geometry.clicks import refine, segment
from model_adapters.geometry.masks import Mask, PixelBox
from model_adapters.interfaces import Logits, Prompt, Segmenter

_MIN_NAMING_IOU = 0.1


@dataclass(frozen=True)
class ClickHandlers:
    segmenter: Segmenter
    embeddings: EmbeddingCache
    count: Callable[[str], None]

    def embed(self, request: Embed, job: Job) -> None:
        # Only a click knows the size that the editor shows, so only a click lets in a file of another size.
        images = self.embeddings.images
        known = images.cached(request.media)
        images.get(request.media, job, is_good=lambda image: known is None or image.size_wh == known.value.size_wh)

    def click(self, request: Click, job: Job) -> Regions:
        image = self._image_in_the_editor(request, job)

        def logits_for(window: PixelBox | None, prompt: Prompt) -> Logits:
            view = self.embeddings.crop(request.media, image, window, job) if window else image.value.whole
            return job.compute(lambda: refine(self.segmenter, view.embedding, prompt, view.steps), Urgency.INSTANT)

        canvas, results = Canvas(image.value.size_wh, request.item_index), []
        for prompted in request.objects:
            mask, score = segment(canvas.size_wh, prompted.prompt, logits_for)
            target = _best_target(prompted, mask)
            region = canvas.mask_results(mask, target, score)
            if prompted.prompt_id and target.shape == "rectangle":
                # The tick on a suggestion leaves its prompt behind, and a labelled box would be exported as a second
                # object. Under the prompt's own id, the accepted box takes its place.
                region = [result | {"id": prompted.prompt_id} for result in region]
            results += region
        return Regions(results)

    def _image_in_the_editor(self, request: Click, job: Job) -> CachedFile[EmbeddedImage]:
        media, images = request.media, self.embeddings.images

        def fits_the_editor(image: EmbeddedImage) -> bool:
            return request.editor_size_wh in (None, image.size_wh)

        self.count("cache_hits" if images.cached(media) else "cache_misses")
        image = images.get(media, job, is_good=fits_the_editor)
        if not fits_the_editor(image.value):
            image = images.fetch_again(media, image, job)
        if request.editor_size_wh and not fits_the_editor(image.value):
            ours, theirs = ("{}x{}".format(*size) for size in (image.value.size_wh, request.editor_size_wh))
            raise MediaError(
                f"{described(media.url)} is {ours} here but {theirs} in the editor, so a mask would not fit. "
                "Reload the task; if that does not help, serve the same file to both."
            )
        return image


def _best_target(prompted: PromptedObject, mask: Mask) -> Target:
    """For a click without a label: the target of the candidate that is surest and fits the mask best."""
    if not prompted.candidates or not mask.area:
        return prompted.target
    mask_box = np.array(mask.bounds) / (*mask.size_wh, *mask.size_wh)
    fits = boxes.ious(boxes.stack(one.box for one in prompted.candidates), mask_box)
    merits = np.where(fits >= _MIN_NAMING_IOU, fits * [one.score for one in prompted.candidates], 0)
    return prompted.candidates[merits.argmax()].target if merits.any() else prompted.target
