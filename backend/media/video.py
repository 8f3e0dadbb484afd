"""Decoding the frames of a video by the numbers that the editor gives them."""

import io
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any

import av
from av.video.reformatter import Interpolation
from PIL import Image

from backend import limits
from backend.errors import MediaError

_CONTAINERS = "mov,mp4,matroska,webm,ogg"  # Others, such as playlists, could make FFmpeg open further files.
_EDITOR_TICK_S = 0.002  # When the editor seeks, it rounds the time to a multiple of this, and adds one more.
_SEEK_BEYOND_S = 5
_BACKWARD_CHUNK = 8
# FFmpeg's default conversion to RGB is a level too dark and has blocky colour edges.
_EXACTLY = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


@dataclass(frozen=True)
class Frame:
    number: int
    time_s: float
    """When the picture first shows. Two frame numbers can have the same picture, if the tag's rate is too high."""
    decoded: av.VideoFrame

    def image(self) -> Image.Image:
        image: Image.Image = self.decoded.to_image(interpolation=_EXACTLY)
        return image.rotate(self.decoded.rotation, expand=True) if self.decoded.rotation else image


class Video:
    """Frame `n` is the picture on screen at `(n - 1) / rate` seconds, whatever the file's own rate."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file, self._name = file, name
        with self._opened() as (container, stream):
            if stream.width * stream.height > limits.IMAGE_MEGAPIXELS * 1_000_000:
                raise MediaError(f"The frames of {name} are over {limits.IMAGE_MEGAPIXELS} MP. Scale the video down.")
            ends = (
                float((packet.pts + (packet.duration or 0)) * packet.time_base)
                for packet in container.demux()
                if packet.pts is not None
            )
            self.duration_s = max(ends, default=0.0)
            if self.duration_s < (container.duration or 0) / av.time_base - 0.5:
                raise MediaError(f"{name} is cut short: it ends after {self.duration_s:.1f} s. Upload it again.")
        self.size_wh = next(self.frames([1], 1)).image().size

    def count(self, rate: float) -> int:
        return max(round(self.duration_s * rate), 1)

    def frames(self, numbers: Iterable[int], rate: float) -> Iterator[Frame]:
        """The frames with these ascending numbers, decoded as they are asked for."""
        with self._opened() as (container, stream):
            shown = upcoming = None
            for number in numbers:
                time_s = math.floor((number - 1) / rate / _EDITOR_TICK_S + 1.5) * _EDITOR_TICK_S + 1e-7
                if shown is None or (upcoming and time_s - upcoming.time > _SEEK_BEYOND_S):
                    decoding, shown = self._seek(container, stream, time_s)
                    upcoming = next(decoding, None)
                while upcoming and upcoming.time <= time_s:
                    shown, upcoming = upcoming, next(decoding, None)
                yield Frame(number, shown.time, shown)

    def frames_backwards(self, numbers: Iterable[int], rate: float) -> Iterator[Frame]:
        """The same for descending numbers, a few at a time since codecs only run forwards."""
        remaining = iter(numbers)
        while chunk := list(islice(remaining, _BACKWARD_CHUNK)):
            yield from reversed(list(self.frames(reversed(chunk), rate)))

    def _seek(self, container: Any, stream: Any, time_s: float) -> tuple[Iterator[av.VideoFrame], av.VideoFrame]:
        """Start decoding at or before the time. With reordered frames, the nearest keyframe may show after it."""
        for start_s in (time_s, max(time_s - _SEEK_BEYOND_S, 0), 0):
            container.seek(int(start_s / stream.time_base), stream=stream)
            decoding = (frame for frame in container.decode(stream) if frame.time is not None)
            if (first := next(decoding, None)) and (first.time <= time_s or not start_s):
                return decoding, first
        raise MediaError(f"{self._name} has no frames. Upload it again.")

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, Any]]:
        try:
            with av.open(_Reader(self._file), "r", container_options={"format_whitelist": _CONTAINERS}) as container:
                if not container.streams.video:
                    raise MediaError(f"{self._name} has no video stream. Check what its URL serves.")
                yield container, container.streams.video[0]
        except av.FFmpegError:
            raise MediaError(
                f"{self._name} is damaged, cut short, or not an MP4 or WebM video. Encode it again."
            ) from None


class _Reader(io.RawIOBase):
    """Reads a file at a position of its own, so that several decoders can read the file at once."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        data = os.pread(self._file.fileno(), size, self._position)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, os.fstat(self._file.fileno()).st_size)[whence]
        return self._position
