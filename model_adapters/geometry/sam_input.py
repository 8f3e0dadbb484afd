"""Shrinking a large image to SAM 2's input, which a caller may do early to let go of it."""

from PIL import Image

from model_adapters.interfaces import SAM_INPUT_PX

_LARGE_PX = 4_000_000


def shrink_for_sam(image: Image.Image) -> Image.Image:
    """A small image is left as it is, so that the model resizes it in floats, as Meta's code does.

    Resizing here rounds to bytes, which now and then makes SAM choose another of its three masks.
    """
    if image.width * image.height <= _LARGE_PX:
        return image
    return image.resize((SAM_INPUT_PX, SAM_INPUT_PX), Image.Resampling.BILINEAR)
