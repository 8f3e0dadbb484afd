"""Shrinking an image to SAM 2's input, which a caller may do early to let go of a large one."""

from PIL import Image

from model_adapters.interfaces import SAM_INPUT_PX


def fit_for_sam(image: Image.Image) -> Image.Image:
    return image.resize((SAM_INPUT_PX, SAM_INPUT_PX), Image.Resampling.BILINEAR)
