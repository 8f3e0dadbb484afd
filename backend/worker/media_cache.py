"""What a worker has made of a file, kept while the file behind the URL stays the same."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import blake2b
from typing import IO, Generic, TypeVar

from backend.errors import presentable
from backend.media.download import Conditions, Downloader
from backend.media.location import Media, described
from backend.pool.messages import Urgency
from backend.threads import in_background
from backend.worker.runtime.job import Job
from backend.worker.shared_cache import SharedCache

log = logging.getLogger(__name__)

Value = TypeVar("Value")

RECHECK_AFTER_S = 30


@dataclass
class CachedFile(Generic[Value]):
    value: Value
    digest: bytes
    conditions: Conditions
    recheck_at: float


@dataclass(frozen=True)
class MediaCache(Generic[Value]):
    entries: SharedCache
    downloader: Downloader
    limit_mb: int
    new_file: Callable[[], IO[bytes]]
    read: Callable[[Media, IO[bytes], Job], Value]
    """Makes the value from the downloaded file, and raises if the file is not what it should be."""

    def cached(self, media: Media) -> CachedFile[Value] | None:
        return self.entries.cached(media.key)

    def get(self, media: Media, job: Job, is_good: Callable[[Value], bool] = lambda _: True) -> CachedFile[Value]:
        """A cached file is given at once. If it is due for a check, that is done in the background."""
        known = self.entries.get(media.key, job, lambda shared: self._fetch(media, shared, None))
        if not media.never_changes and time.monotonic() >= known.recheck_at:
            known.recheck_at = float("inf")  # One check at a time.
            in_background(lambda: self._recheck(media, known, Job(job.resources, Urgency.SOON), is_good))
        return known

    def fetch_again(self, media: Media, known: CachedFile[Value], job: Job) -> CachedFile[Value]:
        """For a caller who knows that the cached file is wrong. If this fails, it stays in the cache."""
        return self.entries.get(media.key, job, lambda shared: self._fetch(media, shared, known), again=True)

    def _recheck(self, media: Media, known: CachedFile[Value], job: Job, is_good: Callable[[Value], bool]) -> None:
        try:
            fetched = self._fetch(media, job, known)
            if is_good(fetched.value):
                self.entries.replace(media.key, known, fetched)
        except Exception as error:
            # A signed URL may have expired while the annotator's browser still shows the file.
            log.debug("Keeping the cached %s. %s", described(media.url), presentable(error))
        known.recheck_at = time.monotonic() + RECHECK_AFTER_S

    def _fetch(self, media: Media, job: Job, known: CachedFile[Value] | None) -> CachedFile[Value]:
        """Gives `known` itself if the content is the same."""
        file, digest = self.new_file(), blake2b()

        def write(chunk: bytes) -> None:
            digest.update(chunk)
            file.write(chunk)

        conditions = self.downloader.fetch(media, write, self.limit_mb, known.conditions if known else None, job)
        if known and (conditions is None or digest.digest() == known.digest):
            return known
        file.seek(0)
        value = self.read(media, file, job)
        return CachedFile(value, digest.digest(), conditions or {}, time.monotonic() + RECHECK_AFTER_S)
