"""Images with more than 8 bits or more than four bands, as sensors write them, brought down to 8-bit RGB."""

import io
from collections.abc import Callable
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image

from backend import limits
from backend.errors import MediaError

Samples = NDArray[Any]

_PNG = b"\x89PNG\r\n\x1a\n"
_PNG_DEPTH_OFFSET = 24
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_SAMPLED_PIXELS = 1_000_000
_RARE_PERCENT = 0.1


def is_deep(data: bytes) -> bool:
    """Whether Pillow would refuse this file, or keep only the top 8 bits of each value."""
    if data.startswith(_PNG):
        return data[_PNG_DEPTH_OFFSET : _PNG_DEPTH_OFFSET + 1] == bytes([16])
    if not data.startswith(_TIFF):
        return False
    page = _first_page(data)
    is_grey_bands = page.photometric == tifffile.PHOTOMETRIC.MINISBLACK and page.samplesperpixel > 1
    return page.bitspersample > 8 or page.sampleformat != 1 or page.samplesperpixel > 4 or is_grey_bands


def decode_deep(data: bytes, name: str, check_size: Callable[[int, int], None]) -> tuple[Image.Image, int | None]:
    """Give the picture as it is stored, in mode L, LA, RGB or RGBA, and a TIFF's orientation tag."""
    orientation, is_inverted = None, False
    if data.startswith(_PNG):
        check_size(*Image.open(io.BytesIO(data)).size)
        values = np.atleast_3d(imagecodecs.png_decode(data))
        has_alpha = values.shape[2] in (2, 4)
    else:
        page = _first_page(data)
        check_size(page.imagewidth, page.imagelength)
        values = _tiff_values(page, name)
        has_alpha = any(kind != tifffile.EXTRASAMPLE.UNSPECIFIED for kind in page.extrasamples[-1:])
        orientation = int(page.tags.valueof("Orientation", 1))
        is_inverted = page.photometric == tifffile.PHOTOMETRIC.MINISWHITE

    colour_count = values.shape[2] - has_alpha
    shades = to_8_bits(values[..., : 3 if colour_count >= 3 else 1])
    if is_inverted:
        shades = 255 - shades
    picture = Image.fromarray(shades if colour_count >= 3 else shades[..., 0])
    if has_alpha:
        # In a TIFF, only pixels that are not there at all are hidden: the band that it calls alpha is often infrared.
        alpha = values[..., -1] >> 8 if data.startswith(_PNG) else (values[..., -1] != 0) * np.uint8(255)
        picture.putalpha(Image.fromarray(alpha.astype(np.uint8)))
    return picture, orientation


def to_8_bits(values: Samples) -> NDArray[np.uint8]:
    """Stretch the range that the picture really uses, the same way for each band. What is not a number is black."""
    if values.dtype == np.uint8:
        return values
    low, high = used_range(values)
    if values.dtype == np.uint16 and high - low >= 1 << 15:
        return (values >> 8).astype(np.uint8)  # It was made for viewing, and this is how a browser shows it.
    shades = np.empty(values.shape, np.uint8)
    rows_at_once = _SAMPLED_PIXELS // values.shape[1] + 1
    for top in range(0, len(values), rows_at_once):
        strip = np.nan_to_num(values[top : top + rows_at_once].astype(float), nan=low).clip(low, high)
        shades[top : top + rows_at_once] = np.rint((strip - low) / (high - low or 1) * 255)
    return shades


def used_range(values: Samples) -> tuple[float, float]:
    """The lowest and highest value that belong to the picture, without hot pixels and "no data" fill.

    The bulk of the values is found without the lowest and the highest one, which is where any amount of fill or
    saturation sits, and without the rarest at either end. Values further from the bulk than it is wide do not count.
    """
    step = int(np.sqrt(values.shape[0] * values.shape[1] / _SAMPLED_PIXELS)) + 1
    sample = values[::step, ::step].astype(float).ravel()
    sample = sample[np.isfinite(sample)]
    if not sample.size:
        return 0, 0
    inner = sample[(sample > sample.min()) & (sample < sample.max())]
    if inner.size:
        low, high = np.percentile(inner, [_RARE_PERCENT, 100 - _RARE_PERCENT], method="nearest")
        if high > low:
            sample = sample[(sample >= low - (high - low)) & (sample <= high + (high - low))]
    return float(sample.min()), float(sample.max())


def _first_page(data: bytes) -> tifffile.TiffPage:
    return tifffile.TiffFile(io.BytesIO(data)).pages.first


def _tiff_values(page: tifffile.TiffPage, name: str) -> Samples:
    """As [height, width, bands]."""
    if page.nbytes > limits.DECODED_MB << 20:
        raise MediaError(f"{name} unpacks to over {limits.DECODED_MB} MB. Keep fewer bands, or cut it up.")
    readable = (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.MINISWHITE, tifffile.PHOTOMETRIC.RGB)
    if page.photometric not in readable or page.dtype is None or page.dtype.kind not in "uif":
        raise MediaError(
            f"{name} is a TIFF of {page.bitspersample}-bit values that are neither grey nor RGB, or not real numbers. "
            "Save it as grey or RGB."
        )
    planes, _, height, width, _ = page.shaped
    values = page.asarray(squeeze=False)[:, 0]
    return np.moveaxis(values[..., 0], 0, -1) if planes > 1 else values.reshape(height, width, -1)
