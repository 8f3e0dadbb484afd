"""An interactive worker's embeddings, kept within a byte budget."""

import io
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from cachetools import LRUCache

from backend import limits
from backend.media.download import Downloader
from backend.media.images import decode_image
from backend.media.location import Media, described
from backend.worker.media_cache import FRESH_S, Fetched, fetch_if_changed
from backend.worker.runtime.job import Assignment
from backend.worker.runtime.model_thread import Ticket
from backend.worker.shared_cache import SharedWork
from model_adapters.geometry.clicks import ZOOM_FROM_PX
from model_adapters.geometry.masks import PixelBox
from model_adapters.geometry.sam_input import shrink_for_sam
from model_adapters.interfaces import SAM_GRID_CELLS, Embedding, Logits, Prompt, Segmenter

_STEPS_KEPT = 8


@dataclass
class View:
    """The embedding of an image or of a crop, and the latest steps of the click chains on it."""

    embedding: Embedding
    steps: LRUCache[Prompt, Logits] = field(default_factory=lambda: LRUCache(_STEPS_KEPT))

    @property
    def nbytes(self) -> int:
        return self.embedding.nbytes + _STEPS_KEPT * SAM_GRID_CELLS**2 * 4


@dataclass
class Picture:
    view: View
    size_wh: tuple[int, int]
    fetched: Fetched
    encoded: bytes
    """The file, kept only if it is large enough for crops."""

    @property
    def nbytes(self) -> int:
        return self.view.nbytes + len(self.encoded)


class Embeddings:
    """Called from job threads."""

    def __init__(
        self, segmenter: Segmenter, downloader: Downloader, budget_bytes: int, count: Callable[[str], None]
    ) -> None:
        self._segmenter, self._downloader, self._count = segmenter, downloader, count
        self._entries = SharedWork(budget_bytes, lambda entry: entry.nbytes)
        self._decoding = threading.Semaphore(2)  # A decoded image may take 600 MB.

    def cached(self, media: Media) -> Picture | None:
        return self._entries.cached(media.key)

    def picture(self, media: Media, job: Assignment, max_age_s: float = FRESH_S) -> Picture:
        known = self.cached(media)
        if known and known.fetched.is_fresh(media, max_age_s):
            return known
        return self._entries.make(media.key, job, lambda ticket: self._fetch(media, known, job, ticket))

    def crop(self, media: Media, picture: Picture, window: PixelBox, job: Assignment) -> View:
        key = (picture.fetched.digest, window)
        return self._entries.cached(key) or self._entries.make(
            key, job, lambda ticket: self._embed(media, picture.encoded, window, job, ticket)[0]
        )

    def _fetch(self, media: Media, known: Picture | None, job: Assignment, ticket: Ticket) -> Picture:
        file = io.BytesIO()
        fetched = fetch_if_changed(self._downloader, media, file, limits.IMAGE_MB, known.fetched if known else None)
        if known and fetched is known.fetched:
            return known
        view, size_wh = self._embed(media, file.getvalue(), None, job, ticket)
        return Picture(view, size_wh, fetched, file.getvalue() if max(size_wh) >= ZOOM_FROM_PX else b"")

    def _embed(
        self, media: Media, data: bytes, window: PixelBox | None, job: Assignment, ticket: Ticket
    ) -> tuple[View, tuple[int, int]]:
        with self._decoding, job.suspecting(media.key):
            image = decode_image(data, described(media.url))
            size_wh, image = image.size, shrink_for_sam(image.crop(window) if window else image)

        def embed() -> Embedding:
            with job.suspecting(media.key):
                return self._segmenter.embed(image)

        embedding = job.models.submit(embed, ticket).result()
        self._count("embeddings")
        return View(embedding), size_wh
