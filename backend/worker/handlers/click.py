"""What an interactive worker does for a click, and for a warm-up."""

from collections.abc import Callable
from dataclasses import dataclass

from backend.errors import MediaError
from backend.jobs.naming import best_target
from backend.jobs.requests import Click, Warm
from backend.label_studio.editor.results import Canvas
from backend.label_studio.protocol import Result
from backend.media.location import described
from backend.pool.messages import Urgency
from backend.worker.embeddings import Embeddings
from backend.worker.runtime.job import Assignment
from model_adapters.geometry.clicks import refine, segment
from model_adapters.geometry.masks import PixelBox
from model_adapters.interfaces import Logits, Prompt, Segmenter


@dataclass(frozen=True)
class Clicks:
    segmenter: Segmenter
    embeddings: Embeddings
    count: Callable[[str], None]

    def warm(self, spec: Warm, job: Assignment) -> None:
        self.embeddings.picture(spec.media, job)

    def click(self, spec: Click, job: Assignment) -> list[Result]:
        self.count("cache_hits" if self.embeddings.cached(spec.media) else "cache_misses")
        picture = self.embeddings.picture(spec.media, job)
        if spec.editor_size_wh not in (None, picture.size_wh):
            picture = self.embeddings.picture(spec.media, job, max_age_s=0)
        if spec.editor_size_wh and spec.editor_size_wh != picture.size_wh:
            raise MediaError(
                "{} is {}x{} here but {}x{} in the editor, so a mask would not fit. Reload the task; "
                "if that does not help, "
                "serve the same file to both.".format(described(spec.media.url), *picture.size_wh, *spec.editor_size_wh)
            )

        def logits_for(window: PixelBox | None, prompt: Prompt) -> Logits:
            view = self.embeddings.crop(spec.media, picture, window, job) if window else picture.view
            return job.compute(lambda: refine(self.segmenter, view.embedding, prompt, view.steps), Urgency.INSTANT)

        canvas, results = Canvas(picture.size_wh, spec.item_index), []
        for wanted in spec.objects:
            mask, score = segment(picture.size_wh, wanted.prompt, logits_for)
            target = best_target(wanted, mask)
            region = canvas.mask_results(mask, target, score)
            if wanted.prompt_id and target.shape == "rectangle":
                # The tick on a suggestion leaves its prompt behind, and a labelled box would be exported as a second
                # object. Under the prompt's own id, the accepted box takes its place.
                region = [result | {"id": wanted.prompt_id} for result in region]
            results += region
        return results
