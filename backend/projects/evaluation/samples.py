"""Labelled images, from a project's annotations or from a COCO file."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from backend.errors import InputError
from backend.label_studio.api import Api, where
from backend.label_studio.local_files import read_file, task_for
from backend.label_studio.protocol import Task
from backend.label_studio.regions import Region, coco_mask, read_regions
from model_adapters.interfaces import Box

# Label Studio applies the same list to each annotation.
_FIELDS = "id,data,annotations,result,was_cancelled,ground_truth,updated_at"


@dataclass(frozen=True)
class Sample:
    """Both parts are read on demand, so that a large set does not fill memory."""

    name: str
    task: Callable[[], Task]
    truth: Callable[[], list[Region]]


def project_samples(api: Api, project_id: int) -> tuple[int, Iterator[Sample]]:
    """Each annotated task, with its ground-truth annotation or else its latest."""
    annotated = where("total_annotations", "greater", 0)

    def samples() -> Iterator[Sample]:
        for task in api.tasks(project_id, annotated, include=_FIELDS, size=20):
            if kept := [one for one in task["annotations"] if not one["was_cancelled"]]:
                best = max(kept, key=lambda one: (one["ground_truth"], one["updated_at"]))
                yield Sample(
                    f"task {task['id']}", partial(Task, task["data"], task["id"]), partial(read_regions, best["result"])
                )

    return sum(1 for _ in api.tasks(project_id, annotated, include="id", size=1000)), samples()


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: int
    height: int


class _Annotation(msgspec.Struct):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, float, float, float]
    segmentation: Any = None
    iscrowd: int | bool = 0


class _Category(msgspec.Struct):
    id: int | str
    name: str


class CocoFile(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]

    @classmethod
    def read(cls, path: Path) -> "CocoFile":
        try:
            return msgspec.convert(json.loads(read_file(path)), cls, strict=False)
        except (ValueError, msgspec.ValidationError) as error:
            raise InputError(f"{path} is not a COCO file of images, annotations and categories: {error}.") from None

    def samples(self, folder: Path) -> list[Sample]:
        """Images are looked for in the folder, and in `images` inside it."""
        names, by_image = {one.id: one.name for one in self.categories}, defaultdict(list)
        for annotation in self.annotations:
            if annotation.category_id not in names:
                raise InputError(
                    f"An annotation has the category {annotation.category_id!r}, which the file does not list."
                )
            by_image[annotation.image_id].append(annotation)

        def truth(image: _Image) -> list[Region]:
            return [_region(one, names[one.category_id], (image.width, image.height)) for one in by_image[image.id]]

        def path(image: _Image) -> Path:
            name = image.file_name.replace("\\", "/")
            return folder / name if (folder / name).exists() else folder / "images" / Path(name).name

        return [Sample(image.file_name, partial(task_for, path(image)), partial(truth, image)) for image in self.images]


def _region(annotation: _Annotation, label: str, size_wh: tuple[int, int]) -> Region:
    (x, y, width, height), shape = annotation.bbox, annotation.segmentation
    if isinstance(shape, list):
        shape = [polygon for polygon in shape if len(polygon) >= 6]
    mask = coco_mask(shape, size_wh) if shape else None
    box = Box(*(np.array([x, y, x + width, y + height]) / (size_wh * 2)).tolist())
    return Region(label, box, mask, image=("image", 0), crowd=bool(annotation.iscrowd))
