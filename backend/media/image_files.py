"""Image files that other programs read as we do: kept byte for byte where they can be, and rewritten where not."""

import io
import threading
from dataclasses import dataclass

from PIL import ExifTags, Image

from backend.media.deep_images import is_deep
from backend.media.images import DAMAGE, browser_orientation, check_size, decode_any_image, is_heic
from backend.regions import Size

_SUFFIXES = {"JPEG": ".jpg", "MPO": ".jpg", "PNG": ".png", "WEBP": ".webp", "BMP": ".bmp", "GIF": ".gif"}
_SIDEWAYS = (5, 6, 7, 8)
_decoding = threading.Semaphore(2)  # A decoded image may take 600 MB.


@dataclass(frozen=True)
class ImageFile:
    data: bytes
    suffix: str
    size_wh: Size
    """Of the upright picture."""


def for_browser(data: bytes, name: str) -> ImageFile:
    """A file that Label Studio takes as an upload, and that a browser shows as the models see it."""
    with _decoding:
        if opened := _open_whole(data, name):
            image, (width, height) = opened
            size_wh = (height, width) if browser_orientation(image) in _SIDEWAYS else (width, height)
            return ImageFile(data, _SUFFIXES[image.format or ""], size_wh)
        return _rewritten(data, name, as_jpeg=False)


def for_training(data: bytes, name: str, *, jpeg_only: bool = False) -> ImageFile:
    """A file that holds the labelled picture, whether or not its reader heeds EXIF, transparency or bit depth."""
    with _decoding:
        if opened := _open_whole(data, name):
            image, size_wh = opened
            suffix = _SUFFIXES[image.format or ""]
            if suffix in ((".jpg",) if jpeg_only else (".jpg", ".png", ".webp", ".bmp")) and _is_plain(image):
                return ImageFile(data, suffix, size_wh)
        return _rewritten(data, name, as_jpeg=jpeg_only)


def _open_whole(data: bytes, name: str) -> tuple[Image.Image, Size] | None:
    """The image and its stored size, if it is an undamaged 8-bit file in a format that browsers show."""
    try:
        image = Image.open(io.BytesIO(data), formats=("JPEG", "PNG", "WEBP", "BMP", "GIF"))
        size_wh = image.size
        check_size(name, *size_wh)
        if is_deep(data):
            return None
        image.draft(None, (1, 1))  # A JPEG is then decoded at an eighth of its size, which still finds a cut.
        image.load()
    except DAMAGE:
        return None
    return image, size_wh


def _is_plain(image: Image.Image) -> bool:
    try:
        is_turned = image.getexif().get(ExifTags.Base.Orientation, 1) not in (0, 1)
    except DAMAGE:
        return False
    is_see_through = image.has_transparency_data and image.convert("RGBA").getchannel("A").getextrema() != (255, 255)
    is_animated = image.format != "MPO" and getattr(image, "is_animated", False)  # MPO: a JPEG with a preview.
    return not (is_turned or is_see_through or is_animated)


def _rewritten(data: bytes, name: str, *, as_jpeg: bool) -> ImageFile:
    """Photos become JPEG, since PNG would make them five times as large. Anything else becomes a lossless PNG."""
    image, file = decode_any_image(data, name), io.BytesIO()
    # Pillow writes no EXIF unless asked. A colour profile is passed on unless it is for grey or CMYK.
    profile = image.info.get("icc_profile") or b""
    options = {"icc_profile": profile if profile[16:20] == b"RGB " else None}
    if as_jpeg or data.startswith(b"\xff\xd8") or is_heic(data) or b"ftypavif" in data[:12]:
        image.save(file, "JPEG", quality=95, subsampling=0, **options)
        return ImageFile(file.getvalue(), ".jpg", image.size)
    image.save(file, "PNG", compress_level=3, **options)
    return ImageFile(file.getvalue(), ".png", image.size)
