"""Reading results back into boxes and masks, for scoring and for drawing."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from PIL import Image
from pycocotools import mask as coco

from backend.label_studio import rle
from backend.label_studio.media import read_data_uri
from backend.label_studio.prompts import Geometry, editor_size, stored_labels
from backend.label_studio.protocol import Entry, Result
from model_adapters.interfaces import Box
from model_adapters.masks import Mask


@dataclass(frozen=True)
class Region:
    label: str
    box: Box
    mask: Mask | None = None
    score: float = 1.0
    image: tuple[str, int] = ("", 0)
    """The name of its `<Image>`, and its place in a `valueList`."""
    crowd: bool = False


def read_regions(results: Sequence[Result]) -> list[Region]:
    """The labelled regions that have an area."""
    by_id: dict[str, list[Result]] = {}
    for index, result in enumerate(results):
        by_id.setdefault(result.get("id") or str(index), []).append(result)
    regions = []
    for group in by_id.values():
        entries = msgspec.convert(group, list[Entry])
        labels = [label for entry in entries if entry.type.endswith("labels") for label in stored_labels(entry)]
        if labels and (size_wh := editor_size(entries[0])) and (shape := _shape(entries[0], size_wh)):
            image = (entries[0].to_name, entries[0].item_index or 0)
            regions.append(Region(labels[0], *shape, group[0].get("score", 1.0), image))
    return regions


def coco_mask(shape: Any, size_wh: tuple[int, int]) -> Mask:
    """From any of COCO's forms: a list of polygons in pixels, or run lengths."""
    if isinstance(shape, list):
        shape = coco.merge(coco.frPyObjects(shape, *size_wh[::-1]))
    elif isinstance(shape["counts"], list):
        shape = coco.frPyObjects(shape, *size_wh[::-1])
    return Mask.from_array(coco.decode(shape).astype(bool))


def _shape(entry: Entry, size_wh: tuple[int, int]) -> tuple[Box, Mask | None] | None:
    value = entry.value
    if "height" in value:
        return msgspec.convert(value, Geometry).upright_box(size_wh), None
    if value.get("rle"):
        mask = rle.decode(value["rle"], size_wh)
    elif value.get("imageDataURL"):
        picture = Image.open(io.BytesIO(read_data_uri(value["imageDataURL"]))).convert("RGBA")
        mask = Mask.from_array(np.array(picture.resize(size_wh).getchannel("A")) > 127)
    elif (
        len(points := value.get("points") or [(vertex["x"], vertex["y"]) for vertex in value.get("vertices", [])]) >= 3
    ):
        mask = coco_mask([(np.array(points) / 100 * size_wh).ravel().tolist()], size_wh)
    else:
        return None
    return (Box(*(np.array(mask.bounds) / (size_wh * 2)).tolist()), mask) if mask.area else None
