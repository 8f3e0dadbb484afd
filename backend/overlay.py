"""Drawing regions on their image."""

from collections.abc import Iterable

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from backend.regions import Region


def draw_regions(image: Image.Image, regions: Iterable[tuple[Region, str, str]], longest_px: int = 1600) -> Image.Image:
    """Give a copy of the image with each region drawn in its colour, under its caption."""
    picture = image.copy()
    picture.thumbnail((longest_px, longest_px))
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(max(max(picture.size) // 45, 11))
    regions = list(regions)
    for region, colour, _ in regions:
        if region.mask:
            picture.paste(colour, mask=Image.fromarray(region.mask.to_array() * np.uint8(110)).resize(picture.size))
    for region, colour, caption in regions:
        left, top, right, bottom = region.box_px(picture.size).tolist()
        draw.rectangle((left, top, right, bottom), outline=colour, width=2)
        if caption:
            draw.rectangle(draw.textbbox((left + 2, top), caption, font), fill=colour)
            draw.text((left + 2, top), caption, "white", font)
    return picture
