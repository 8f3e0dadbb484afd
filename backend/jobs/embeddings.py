"""An interactive worker's embeddings: fetched once, kept within a byte budget, and checked for staleness."""

import io
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, TypeVar

from cachetools import LRUCache

from backend import limits
from backend.label_studio.download import Conditions, Downloader
from backend.label_studio.images import decode_image
from backend.label_studio.media import Media, described
from backend.pool.assignment import Assignment
from backend.pool.model_thread import Ticket
from model_adapters.clicks import ZOOM_FROM_PX
from model_adapters.interfaces import SAM_GRID_CELLS, Embedding, Logits, Prompt, Segmenter
from model_adapters.masks import PixelBox
from model_adapters.sam_input import fit_for_sam

Value = TypeVar("Value")

FRESH_S = 30
"""A file that can change is checked again when it is used this long after the last check."""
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
    digest: str
    encoded: bytes
    """The file, kept only if it is large enough for crops."""
    conditions: Conditions
    checked_at: float

    @property
    def nbytes(self) -> int:
        return self.view.nbytes + len(self.encoded)


class Embeddings:
    """Called from job threads. Several that want the same image share one download and one embedding."""

    def __init__(
        self, segmenter: Segmenter, downloader: Downloader, budget_bytes: int, count: Callable[[str], None]
    ) -> None:
        self._segmenter, self._downloader, self._count = segmenter, downloader, count
        self._cache: LRUCache[Any, Any] = LRUCache(budget_bytes, getsizeof=lambda entry: entry.nbytes)
        self._underway: dict[Any, tuple[Future[Any], Ticket]] = {}
        self._lock = threading.Lock()
        self._decoding = threading.Semaphore(2)  # A decoded image may take 600 MB.

    def cached(self, media: Media) -> Picture | None:
        with self._lock:
            return self._cache.get(media.key)

    def picture(self, media: Media, job: Assignment, max_age_s: float = FRESH_S) -> Picture:
        known = self.cached(media)
        if known and (media.never_changes or time.monotonic() - known.checked_at < max_age_s):
            return known
        return self._once(media.key, job, lambda ticket: self._fetch(media, known, job, ticket))

    def crop(self, media: Media, picture: Picture, window: PixelBox, job: Assignment) -> View:
        key = (picture.digest, window)
        with self._lock:
            known: View | None = self._cache.get(key)
        return known or self._once(key, job, lambda ticket: self._embed(media, picture.encoded, window, job, ticket)[0])

    def _fetch(self, media: Media, known: Picture | None, job: Assignment, ticket: Ticket) -> Picture:
        file, now = io.BytesIO(), time.monotonic()
        conditions = self._downloader.fetch(media, file.write, limits.IMAGE_MB, known.conditions if known else None)
        data = file.getvalue()
        digest = blake2b(data).hexdigest()
        if known and (conditions is None or digest == known.digest):
            known.checked_at = now
            return known
        view, size_wh = self._embed(media, data, None, job, ticket)
        return Picture(view, size_wh, digest, data if max(size_wh) >= ZOOM_FROM_PX else b"", conditions or {}, now)

    def _embed(
        self, media: Media, data: bytes, window: PixelBox | None, job: Assignment, ticket: Ticket
    ) -> tuple[View, tuple[int, int]]:
        with self._decoding, job.suspecting(media.key):
            image = decode_image(data, described(media.url))
            size_wh, image = image.size, fit_for_sam(image.crop(window) if window else image)

        def embed() -> Embedding:
            with job.suspecting(media.key):
                return self._segmenter.embed(image)

        # Others may be waiting for this, so it goes on even if this job's own caller has left.
        embedding = job.models.submit(embed, ticket).result()
        self._count("embeddings")
        return View(embedding), size_wh

    def _once(self, key: Any, job: Assignment, make: Callable[[Ticket], Value]) -> Value:
        mine: tuple[Future[Value], Ticket] = (Future(), Ticket(job.urgency))
        with self._lock:
            future, ticket = self._underway.setdefault(key, mine)
            ticket.urgency = min(ticket.urgency, job.urgency)
        if future is mine[0]:
            threading.Thread(target=self._make, args=(key, make, *mine), name="prepare", daemon=True).start()
        value: Value = job.wait(future)
        return value

    def _make(self, key: Any, make: Callable[[Ticket], Any], future: Future[Any], ticket: Ticket) -> None:
        try:
            value = make(ticket)
            with self._lock:
                self._cache.pop(key, None)
                if value.nbytes <= self._cache.maxsize:
                    self._cache[key] = value
                del self._underway[key]
            future.set_result(value)
        except Exception as error:
            with self._lock:
                self._underway.pop(key, None)
            future.set_exception(error)
