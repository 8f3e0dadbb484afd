"""Decoding an image into the upright RGB picture that the annotator's browser shows."""

import io
import struct

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from backend import limits
from backend.errors import MediaError

_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_DIM = 1 << 12

Image.MAX_IMAGE_PIXELS = None  # Ours is the one limit, checked before any pixel is decoded.


def decode_image(data: bytes, name: str) -> Image.Image:
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > limits.IMAGE_MEGAPIXELS * 1_000_000:
            raise MediaError(
                f"{name} has {image.width}x{image.height} pixels, over {limits.IMAGE_MEGAPIXELS} MP. "
                "Scale it down or cut it up."
            )
        image.load()
        turn = _UPRIGHT.get(_orientation(image))
        rgb = _to_rgb(image)
    except UnidentifiedImageError:
        raise MediaError(
            f"{name} is not an image in one of these formats: {', '.join(_FORMATS)}. Check what its URL serves."
        ) from None
    except (OSError, ValueError, SyntaxError, EOFError):
        raise MediaError(f"{name} is damaged or cut short. Replace the file.") from None
    return rgb if turn is None else rgb.transpose(turn)


def _orientation(image: Image.Image) -> int:
    """As Chromium has it: from EXIF and not XMP, and not in WebP. Pillow turns a TIFF upright by itself."""
    if image.format == "WEBP":
        return 1
    exif = Image.Exif()
    try:
        exif.load(image.info.get("exif", b""))
        return int(exif.get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError, struct.error):
        return 1  # Browsers show a picture whose EXIF is broken as it is stored.


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.nan_to_num(np.asarray(image))
        low, high = float(values.min()), float(values.max())
        if image.mode.startswith("I;16") and high >= _DIM:
            return Image.fromarray((values >> 8).astype(np.uint8)).convert("RGB")
        # Sensors fill only 10 or 12 of the bits, and the model would see black.
        return Image.fromarray(
            ((values.astype(np.float32) - low) * (255 / (high - low or 1))).astype(np.uint8)
        ).convert("RGB")
    if image.has_transparency_data:
        rgba, page = image.convert("RGBA"), Image.new("RGB", image.size, "white")
        page.paste(rgba, mask=rgba)
        return page
    return image if image.mode == "RGB" else image.convert("RGB")
