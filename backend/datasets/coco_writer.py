"""Writing COCO: `instances.json` beside `images/`, in a folder for each part of a split set."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec
import numpy as np

from backend.datasets.sets import Example
from backend.regions import Region, Size
from model_adapters.geometry.masks import Mask
from model_adapters.geometry.polygons import filled_area


class _JsonList:
    """A JSON list that grows on disk."""

    def __init__(self, folder: Path) -> None:
        self.file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._separator = b"\n"

    def append(self, item: object) -> None:
        self.file.write(self._separator + msgspec.json.encode(item))
        self._separator = b",\n"


class CocoWriter:
    jpeg_only, holds_crowds = False, True

    def __init__(self, folder: Path, parts: Sequence[str]) -> None:
        self._folder = folder
        self._lists = {part: {"images": _JsonList(folder), "annotations": _JsonList(folder)} for part in parts}
        self._image_id = self._annotation_id = 0

    def image_path(self, example: Example) -> str:
        return str(PurePosixPath(example.part, "images", example.file_name))

    def add(self, example: Example, class_numbers: Sequence[int]) -> None:
        self._image_id += 1
        lists, (width, height) = self._lists[example.part], example.size_wh
        image = {"file_name": example.file_name, "width": width, "height": height, "task_id": example.task_id}
        lists["images"].append({"id": self._image_id, **image})
        for region, number in zip(example.regions, class_numbers, strict=True):
            self._annotation_id += 1
            ids = {"id": self._annotation_id, "image_id": self._image_id, "category_id": number + 1}
            score = {"score": region.score} if example.is_predicted else {}
            lists["annotations"].append(ids | score | _geometry(region, example.size_wh))

    def finish(self, labels: Sequence[str]) -> list[str]:
        categories = [{"id": number, "name": name, "supercategory": ""} for number, name in enumerate(labels, 1)]
        paths = []
        for part, lists in self._lists.items():
            (self._folder / part).mkdir(exist_ok=True)
            paths.append(str(PurePosixPath(part, "instances.json")))
            with (self._folder / paths[-1]).open("wb") as file:
                file.write(b'{"info": {}, "licenses": [],\n"categories": ' + msgspec.json.encode(categories))
                for key, items in lists.items():
                    file.write(f',\n"{key}": ['.encode())
                    with items.file:
                        items.file.seek(0)
                        shutil.copyfileobj(items.file, file)
                    file.write(b"]")
                file.write(b"}\n")
        return paths


def _geometry(region: Region, size_wh: Size) -> dict[str, Any]:
    left, top, right, bottom = region.box_px(size_wh).tolist()
    box = [round(number, 3) for number in (left, top, right - left, bottom - top)]
    segmentation: Any = []
    area = round(box[2] * box[3], 3)
    # Readers expect a crowd to be a mask.
    if (region.mask or (region.crowd and region.rings)) and (mask := region.as_mask(size_wh)).area:
        segmentation, area = {"size": size_wh[::-1], "counts": _counts(mask)}, mask.area
    elif region.rings:
        rings = [ring.round(3) for ring in region.rings_px(size_wh)]
        segmentation, area = [ring.ravel().tolist() for ring in rings], filled_area(rings, size_wh)
    return {"bbox": box, "area": area, "iscrowd": int(region.crowd), "segmentation": segmentation}


def _counts(mask: Mask) -> list[int]:
    """Run lengths down the columns, as a plain list. Not every reader takes COCO's compressed string."""
    edges = np.cumsum(mask.transposed().run_lengths())
    # Where a run ends with one column and the next begins the following one, they are a single run.
    places, repeats = np.unique(edges[:-1], return_counts=True)
    lengths = np.diff(places[repeats == 1], prepend=0, append=edges[-1])
    return np.trim_zeros(lengths, "b").tolist()
