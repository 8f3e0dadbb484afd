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
_FILL_VALUES = 8
_MAX_BANDS_AS_COLUMNS = 16
_GREY_OR_RGB = (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.MINISWHITE, tifffile.PHOTOMETRIC.RGB)


def is_tiff(data: bytes) -> bool:
    return data.startswith(_TIFF)


def is_deep(data: bytes) -> bool:
    """Whether Pillow would refuse this file, or keep only the top 8 bits of each value."""
    if data.startswith(_PNG):
        return data[_PNG_DEPTH_OFFSET : _PNG_DEPTH_OFFSET + 1] == bytes([16])
    if not is_tiff(data):
        return False
    page = _first_page(data)
    if page.photometric not in _GREY_OR_RGB or not isinstance(page.bitspersample, int):
        return False
    if _has_bands_as_columns(page):
        return True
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
        values = _tiff_values(page, name, check_size)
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

    Hot pixels stand alone, so a median filter removes them. Fill may cover any area, but has only a few different
    values, so dropping the outermost few removes it. What is left is the bulk, which holds even a small real object.
    Of all the values, those count that are no further from the bulk than it is wide.
    """
    step = int(np.sqrt(values.shape[0] * values.shape[1] / _SAMPLED_PIXELS)) + 1
    sample = values[::step, ::step]
    levels = np.unique(_median_of_three_rows(_median_of_three_rows(sample).swapaxes(0, 1)))
    levels, sample = levels[np.isfinite(levels)], sample[np.isfinite(sample)].astype(float)
    if (dropped := min(_FILL_VALUES, len(levels) // 4)) > 0:
        lowest = (
            levels[levels > 0][0] if values.dtype.kind == "u" else levels[dropped]
        )  # Unsigned files mark gaps with 0.
        low, high = float(lowest), float(levels[-1 - dropped])
        sample = sample[(sample >= low - (high - low)) & (sample <= high + (high - low))]
    return (float(sample.min()), float(sample.max())) if sample.size else (0, 0)


def _median_of_three_rows(values: Samples) -> Samples:
    above, middle, below = values[:-2], values[1:-1], values[2:]
    return np.maximum(np.minimum(above, middle), np.minimum(np.maximum(above, middle), below))


def _first_page(data: bytes) -> tifffile.TiffPage:
    return tifffile.TiffFile(io.BytesIO(data)).pages.first


def _has_bands_as_columns(page: tifffile.TiffPage) -> bool:
    """Without a hint, tifffile saves an array [height, width, bands] as one page for each row of the picture.

    Each page then has a column for each band.
    """
    if not page.is_shaped or page.imagewidth > _MAX_BANDS_AS_COLUMNS:
        return False
    return page.samplesperpixel == 1 and page.parent.series[0].ndim == 3


def _tiff_values(page: tifffile.TiffPage, name: str, check_size: Callable[[int, int], None]) -> Samples:
    """As [height, width, bands]."""
    whole = page.parent.series[0] if _has_bands_as_columns(page) else None
    check_size(*(whole.shape[1::-1] if whole else (page.imagewidth, page.imagelength)))
    if (whole or page).nbytes > limits.DECODED_MB << 20:
        raise MediaError(f"{name} unpacks to over {limits.DECODED_MB} MB. Keep fewer bands, or cut it up.")
    if page.dtype is None or page.dtype.kind not in "uif":
        raise MediaError(f"{name} is a TIFF whose values are not real numbers. Save it as grey or RGB.")
    if whole:
        return whole.asarray()
    planes, _, height, width, _ = page.shaped
    values = page.asarray(squeeze=False)[:, 0]
    return np.moveaxis(values[..., 0], 0, -1) if planes > 1 else values.reshape(height, width, -1)
