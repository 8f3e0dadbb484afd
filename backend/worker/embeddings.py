"""Embedding images and their crops, and an interactive worker's cache of those."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO

from cachetools import LRUCache
from PIL.Image import Image

from backend import limits
from backend.media.download import Downloader
from backend.media.images import decode_image
from backend.media.location import Media, described
from backend.worker.media_cache import CachedFile, MediaCache
from backend.worker.runtime.job import Job
from backend.worker.shared_cache import SharedCache
from model_adapters.geometry.clicks import ZOOM_FROM_PX
from model_adapters.geometry.masks import PixelBox
from model_adapters.geometry.sam_input import shrink_for_sam
from model_adapters.interfaces import SAM_GRID_CELLS, Embedding, Logits, Prompt, Segmenter

_STEPS_KEPT = 8


def embed(segmenter: Segmenter, image: Image, window: PixelBox | None, job: Job) -> Embedding:
    """Of the window, or of the whole image if there is none."""
    pixels = shrink_for_sam(image.crop(window) if window else image)
    return job.compute(lambda: segmenter.embed(pixels))


@dataclass
class EmbeddedView:
    """The embedding of an image or of a crop, and the latest steps of the click chains on it."""

    embedding: Embedding
    steps: LRUCache[Prompt, Logits] = field(default_factory=lambda: LRUCache(_STEPS_KEPT))

    @property
    def nbytes(self) -> int:
        return self.embedding.nbytes + _STEPS_KEPT * SAM_GRID_CELLS**2 * 4


@dataclass
class EmbeddedImage:
    whole: EmbeddedView
    size_wh: tuple[int, int]
    encoded: bytes
    """The file, kept only if the image is large enough for crops."""


class EmbeddingCache:
    """Images and crops share one budget of bytes."""

    def __init__(
        self, segmenter: Segmenter, downloader: Downloader, budget_bytes: int, count: Callable[[str], None]
    ) -> None:
        self._segmenter, self._count = segmenter, count
        self._entries = SharedCache(LRUCache(budget_bytes, _bytes_of))
        self.images = MediaCache(self._entries, downloader, limits.IMAGE_MB, io.BytesIO, self._read)

    def crop(self, media: Media, image: CachedFile[EmbeddedImage], window: PixelBox, job: Job) -> EmbeddedView:
        def embed_crop(shared: Job) -> EmbeddedView:
            view, _ = self._embed(media, image.value.encoded, window, shared)
            return view

        return self._entries.get((image.digest, window), job, embed_crop)

    def _read(self, media: Media, file: IO[bytes], job: Job) -> EmbeddedImage:
        data = file.read()
        view, size_wh = self._embed(media, data, None, job)
        return EmbeddedImage(view, size_wh, data if max(size_wh) >= ZOOM_FROM_PX else b"")

    def _embed(
        self, media: Media, data: bytes, window: PixelBox | None, job: Job
    ) -> tuple[EmbeddedView, tuple[int, int]]:
        with job.working_on(media.key):
            image = job.decode(lambda: decode_image(data, described(media.url)))
            view = EmbeddedView(embed(self._segmenter, image, window, job))
        self._count("embeddings")
        return view, image.size


def _bytes_of(entry: CachedFile[EmbeddedImage] | EmbeddedView) -> int:
    if isinstance(entry, EmbeddedView):
        return entry.nbytes
    return entry.value.whole.nbytes + len(entry.value.encoded)
