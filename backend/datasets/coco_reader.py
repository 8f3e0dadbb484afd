"""Reading a COCO file of boxes, polygons and masks."""

import json
import math
import re
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Annotated, TypeVar

import msgspec
import numpy as np
from pycocotools import mask as coco

from backend import limits
from backend.datasets.sets import LabelledSet, SetImage
from backend.errors import InputError
from backend.local_paths import read_file
from backend.regions import Region, Size, box_region, mask_region, polygon_region
from model_adapters.geometry.masks import Mask

_Id = int | float | str
_Number = Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)]  # NaN and Infinity fail these bounds too.
_Side = Annotated[int, msgspec.Meta(ge=1)]


class _Image(msgspec.Struct):
    id: _Id
    file_name: str
    width: _Side | None = None
    height: _Side | None = None

    @property
    def size_wh(self) -> Size | None:
        """Label Studio's own export leaves it out for an image without objects."""
        return (self.width, self.height) if self.width and self.height else None


class _RunLengths(msgspec.Struct):
    size: tuple[int, int]
    counts: list[Annotated[int, msgspec.Meta(ge=0, le=1 << 32)]] | str


class _Annotation(msgspec.Struct):
    image_id: _Id
    category_id: _Id
    bbox: list[_Number] | None = None
    segmentation: list[list[_Number] | _Number] | _RunLengths | None = None
    iscrowd: bool | float | None = False
    score: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None

    @property
    def polygons(self) -> list[list[float]]:
        """Some tools write a single polygon without the list around it."""
        if not isinstance(self.segmentation, list):
            return []
        numbers = [one for one in self.segmentation if not isinstance(one, list)]
        return [one for one in (numbers, *self.segmentation) if isinstance(one, list) and len(one) >= 6]


class _Category(msgspec.Struct):
    id: _Id
    name: str | int


class _File(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


_Listed = TypeVar("_Listed", _Image, _Category)


def read_coco(path: Path, images_folder: Path | None = None) -> LabelledSet:
    """The file is checked whole before this returns, except for the inside of its masks."""
    file = _parse(path)
    images, categories = _by_id(file.images, "images", path), _by_id(file.categories, "categories", path)
    names = {key: str(category.name).strip() for key, category in categories.items()}
    found = LabelledSet(labels=list(dict.fromkeys(names.values())))
    objects = defaultdict(list)
    for index, annotation in enumerate(file.annotations):
        place = f"`$.annotations[{index}]` in {path}"
        image_key, category_key = _key(annotation.image_id), _key(annotation.category_id)
        if image_key not in images or category_key not in names:
            what = f"image {image_key[:40]}" if image_key not in images else f"category {category_key[:40]}"
            raise InputError(f"{place} has the {what}, which the file does not list. Add it, or remove the annotation.")
        image = images[image_key]
        _check(annotation, image, place)
        has_outline = bool(annotation.polygons) or isinstance(annotation.segmentation, _RunLengths)
        found.has_outlines |= has_outline
        found.used_labels.add(names[category_key])
        objects[image_key].append((names[category_key], annotation))

    base_names = Counter(_relative(image.file_name).name for image in file.images)
    for key, image in images.items():
        name = _relative(image.file_name)
        image_path = _locate(name, path, images_folder, by_base_name=base_names[name.name] == 1)
        # A file without any object lists images that are yet to be labelled, as a test part does, and not negatives.
        regions = partial(_regions, objects[key], image) if file.annotations else None
        found.images.append(SetImage(image.file_name, image_path, regions, image.size_wh))
    return found


def _parse(path: Path) -> _File:
    try:
        return msgspec.convert(json.loads(read_file(path)), _File, strict=False)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        reason = re.sub(r"Expected `float` [<>]= -?1000000000\.0", "Expected a finite number", str(error))
        raise InputError(f"{path} is not a COCO file of images, annotations and categories: {reason}.") from None


def _key(identifier: _Id) -> str:
    """The same for 7, 7.0 and "7"."""
    return str(identifier).strip().removesuffix(".0")


def _by_id(items: list[_Listed], what: str, path: Path) -> dict[str, _Listed]:
    by_id: dict[str, _Listed] = {}
    for item in items:
        if by_id.setdefault(_key(item.id), item) != item:
            raise InputError(f"Two {what} in {path} have the id {_key(item.id)[:40]}. Give each its own.")
    return by_id


def _check(annotation: _Annotation, image: _Image, place: str) -> None:
    box, shape = annotation.bbox, annotation.segmentation
    if image.size_wh is None:
        raise InputError(f"The image of {place} has no width and height. Add them.")
    if box and (len(box) != 4 or min(box[2:]) < 0):
        raise InputError(f"The bbox of {place} is not x, y, width and height, with sizes of 0 or more. Correct it.")
    if any(len(polygon) % 2 for polygon in annotation.polygons):
        raise InputError(f"A polygon of {place} has an odd number of coordinates. Correct it.")
    if isinstance(shape, _RunLengths) and shape.size != (image.height, image.width):
        raise InputError(f"The mask of {place} does not have its image's height and width. Correct one of them.")
    if math.prod(image.size_wh) > limits.IMAGE_MEGAPIXELS * 1_000_000:
        raise InputError(f"The image of {place} is over {limits.IMAGE_MEGAPIXELS} MP. Scale it down or cut it up.")


def _relative(file_name: str) -> PurePosixPath:
    """The name without a root or `..`, so that a set cannot have files from elsewhere on this machine uploaded."""
    return PurePosixPath(*(part for part in re.split(r"[/\\\0]", file_name) if part != ".."))


def _locate(name: PurePosixPath, coco_path: Path, images_folder: Path | None, *, by_base_name: bool) -> Path:
    here = coco_path.resolve().parent
    folders = [images_folder] if images_folder else [here / "images", here]
    if not images_folder and here.name == "annotations":
        # COCO's own layout: annotations/instances_val2017.json describes val2017/.
        part = coco_path.stem.rpartition("_")[2]
        folders += [here.parent / part, here.parent / "images" / part, here.parent / "images"]
    names = [name, PurePosixPath(name.name)] if by_base_name else [name]
    places = [folder / one for one in names for folder in folders]
    return next((place for place in places if place.is_file()), places[0])


def _regions(objects: list[tuple[str, _Annotation]], image: _Image) -> list[Region | None]:
    regions: list[Region | None] = []
    for label, annotation in objects:
        size_wh = image.size_wh
        assert size_wh
        boxed = outlined = None
        if annotation.bbox:
            x, y, width, height = annotation.bbox
            boxed = box_region(label, np.divide((x, y, x + width, y + height), (*size_wh, *size_wh)))
        if isinstance(annotation.segmentation, _RunLengths):
            outlined = mask_region(label, _mask(annotation.segmentation, size_wh, image.file_name))
        elif annotation.polygons:
            outlined = polygon_region(label, [np.reshape(one, (-1, 2)) / size_wh for one in annotation.polygons])
        if region := outlined or boxed:
            score = 1.0 if annotation.score is None else annotation.score
            box = boxed.box if boxed else region.box
            regions.append(replace(region, box=box, score=score, crowd=bool(annotation.iscrowd)))
        else:
            regions.append(None)
    return regions


def _mask(shape: _RunLengths, size_wh: Size, image_name: str) -> Mask:
    """COCO's runs go down the columns, and start outside the mask."""
    damaged = InputError(f"A mask of {image_name} does not fill its image exactly. Correct its counts.")
    if isinstance(shape.counts, str):
        encoded = {"size": list(shape.size), "counts": shape.counts}
        try:
            inside = coco.decode(encoded)
        except ValueError:
            raise damaged from None
        # Counts that stop early leave the last pixels unset, and encoding what was decoded shows that.
        if coco.area(coco.encode(inside)) != coco.area(encoded):
            raise damaged
        return Mask.from_array(inside.astype(bool))
    edges = np.cumsum(shape.counts, dtype=np.intp)
    if not len(edges) or edges[-1] != size_wh[0] * size_wh[1]:
        raise damaged
    by_column = Mask.from_edges(edges[: len(edges) // 2 * 2], size_wh[::-1])
    return by_column.transposed() if by_column.area else by_column
