"""Decoding an image into the upright RGB picture that the annotator's browser shows."""

import io
import struct
from functools import partial

import pi_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from backend import limits
from backend.errors import MediaError
from backend.media.deep_images import decode_deep, is_deep, is_tiff

FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")
DAMAGE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, LookupError, TypeError, struct.error)
"""What the decoders raise for a file that is not whole."""

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"

Image.MAX_IMAGE_PIXELS = None  # Ours is the one limit, checked before any pixel is decoded.


def decode_image(data: bytes, name: str) -> Image.Image:
    """A task's file. HEIC is refused, since most annotators' browsers would show nothing."""
    if is_heic(data):
        raise MediaError(
            f"{name} is a HEIC file, which most browsers cannot show. Convert it to JPEG, "
            "or add it with `samdino import --images`, which does that."
        )
    return decode_any_image(data, name)


def decode_any_image(data: bytes, name: str) -> Image.Image:
    try:
        if is_heic(data):
            heic = pi_heif.open_heif(io.BytesIO(data))
            check_size(name, *heic.size)
            image, orientation = heic.to_pillow(), 1  # The decoder has turned it upright.
        elif is_deep(data):
            image, tiff_orientation = decode_deep(data, name, partial(check_size, name))
            orientation = tiff_orientation or browser_orientation(Image.open(io.BytesIO(data)))
        else:
            image = _load(data, name)
            orientation = browser_orientation(image)
        rgb = _to_rgb(image)
    except UnidentifiedImageError:
        if not data:
            raise MediaError(f"{name} is empty, so it is not an image. Replace the file.") from None
        if is_tiff(data):
            raise MediaError(
                f"{name} is a TIFF in a colour mode that cannot be read. Save it as grey or RGB."
            ) from None
        raise MediaError(
            f"{name} is not an image in one of these formats: {', '.join(FORMATS)}. Check what it holds."
        ) from None
    except DAMAGE:
        raise MediaError(f"{name} is damaged or cut short. Replace the file.") from None
    return rgb.transpose(_UPRIGHT[orientation]) if orientation in _UPRIGHT else rgb


def is_heic(data: bytes) -> bool:
    # AVIF has the same container, and may name itself only among the brands that follow the first.
    return pi_heif.get_file_mimetype(data[:12]).startswith("image/hei") and b"avif" not in data[:64]


def check_size(name: str, width: int, height: int) -> None:
    if width * height > limits.IMAGE_MEGAPIXELS * 1_000_000:
        raise MediaError(
            f"{name} has {width}x{height} pixels, over {limits.IMAGE_MEGAPIXELS} MP. Scale it down or cut it up."
        )


def browser_orientation(image: Image.Image) -> int:
    """The orientation that Chromium applies. It reads EXIF but not XMP, and ignores both in WebP.

    A TIFF needs none, because Pillow turns it upright by itself.
    """
    if image.format == "WEBP":
        return 1
    exif = Image.Exif()
    try:
        exif.load(image.info.get("exif", b""))
        return int(exif.get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError, struct.error):
        return 1  # Browsers show a picture whose EXIF is broken as it is stored.


def _load(data: bytes, name: str) -> Image.Image:
    image = Image.open(io.BytesIO(data), formats=FORMATS)
    check_size(name, *image.size)
    try:
        image.load()
    except OSError:
        if not data.startswith(_JPEG_START):
            raise
        # A JPEG may lack only its end marker. The decoder would accept any stump with a marker added, so it is given
        # two different fillings first: if no pixel is missing, neither is read and the pictures are the same.
        image, other = (
            Image.open(io.BytesIO(data.removesuffix(b"\xff") + filling * 64 + _JPEG_END))
            for filling in (b"\0", b"\xaa")
        )
        if image.tobytes() != other.tobytes():
            raise
    return image


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        rgba, page = image.convert("RGBA"), Image.new("RGB", image.size, "white")
        page.paste(rgba, mask=rgba)
        return page
    return image if image.mode == "RGB" else image.convert("RGB")
