"""Noticing when the file behind a URL has been replaced."""

import time
from dataclasses import dataclass
from hashlib import blake2b
from typing import IO

from backend.errors import MediaError
from backend.media.download import Conditions, Downloader
from backend.media.location import Media

FRESH_S = 30
"""A file that can change is checked again when it is used this long after the last check."""


@dataclass
class Fetched:
    """Which content a URL had, and when."""

    digest: bytes
    conditions: Conditions
    checked_at: float

    def is_fresh(self, media: Media, max_age_s: float = FRESH_S) -> bool:
        return media.never_changes or time.monotonic() - self.checked_at < max_age_s


def fetch_if_changed(
    downloader: Downloader, media: Media, file: IO[bytes], limit_mb: int, known: Fetched | None
) -> Fetched:
    """Download into the file. Gives `known` itself, renewed, if the content is the same or cannot be checked."""
    digest = blake2b()

    def write(chunk: bytes) -> None:
        digest.update(chunk)
        file.write(chunk)

    try:
        conditions = downloader.fetch(media, write, limit_mb, known.conditions if known else None)
    except MediaError:
        if known is None:
            raise
        conditions = None  # A signed URL may have expired while the annotator's browser still shows the file.
    if known and (conditions is None or digest.digest() == known.digest):
        known.checked_at = time.monotonic()
        return known
    file.flush()
    return Fetched(digest.digest(), conditions or {}, time.monotonic())
