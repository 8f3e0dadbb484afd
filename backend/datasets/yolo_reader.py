"""Reading a YOLO set of boxes or polygons, in the layouts of Ultralytics, Roboflow, Darknet and Label Studio."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import yaml

from backend.datasets.sets import LabelledSet, SetImage
from backend.errors import InputError
from backend.local_paths import files_under, is_image, read_file
from backend.regions import Region, box_region, polygon_region

_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_OVERSHOOT = 0.5  # Boxes may reach past the image. Further than this share of it, the numbers are not fractions.


class _Description(msgspec.Struct):
    names: list[str] | dict[int, str]
    kpt_shape: list[int] | None = None


@dataclass(frozen=True)
class _Classes:
    names: dict[int, str]
    has_poses: bool = False


def read_yolo(path: Path) -> LabelledSet:
    """`path` is the set's folder, or its YAML file. Every label file is checked before this returns."""
    folder = path if path.is_dir() else path.parent
    files = files_under(folder)
    classes = _read_classes(_find_classes(folder, files) if path.is_dir() else path)
    found = LabelledSet(labels=list(dict.fromkeys(classes.names.values())))

    texts = {file.with_suffix(""): file for file in files if file.suffix.lower() == ".txt"}
    label_files = {image: _label_file(image, folder, texts) for image in files if is_image(image)}
    if not any(label_files.values()):
        raise InputError(
            f"{folder} has no image with a label file. Put images/a.jpg with labels/a.txt, or a.txt beside a.jpg."
        )
    if shared := [file for file, count in Counter(label_files.values()).items() if file and count > 1]:
        raise InputError(f"{shared[0]} belongs to two images whose names differ only in their ending. Rename one.")
    # An image without a label file is a negative, unless nothing in its folder is labelled, as in a test part.
    labelled_folders = {image.parent for image, file in label_files.items() if file}
    for image, file in label_files.items():
        regions = partial(_read_labels, file, classes)
        found.images.append(
            SetImage(image.relative_to(folder).as_posix(), image, regions if image.parent in labelled_folders else None)
        )
        found.used_labels.update(region.label for region in _read_labels(file, classes) if region)

    used = set(filter(None, label_files.values()))
    label_folders = {file.parent for file in used} - {folder}
    found.left_out += [
        (file.relative_to(folder).as_posix(), "A label file without an image")
        for file in texts.values()
        if file.parent in label_folders and file not in used and file.name not in _NAME_LISTS
    ]
    return found


def _find_classes(folder: Path, files: list[Path]) -> Path:
    descriptions = [file for file in files if file.parent == folder and file.suffix.lower() in (".yaml", ".yml")]
    if len(descriptions) > 1 and folder / "data.yaml" not in descriptions:
        raise InputError(f"{folder} has several YAML files. Pass the one that names the classes as --yolo.")
    descriptions.sort(key=lambda file: file.name != "data.yaml")
    if candidates := descriptions or [file for file in files if file.name in _NAME_LISTS]:
        return candidates[0]
    raise InputError(f"{folder} has no data.yaml or classes.txt, so its classes have no names. Add one of them.")


def _read_classes(path: Path) -> _Classes:
    text = _read_text(path)
    if path.suffix.lower() not in (".yaml", ".yml"):
        return _Classes(dict(enumerate(filter(None, map(str.strip, text.splitlines())))))
    try:
        # BaseLoader keeps every scalar as text. Any other would turn a class called `no` or `007` into something else.
        description = msgspec.convert(yaml.load(text, yaml.BaseLoader), _Description, strict=False)
    except (yaml.YAMLError, msgspec.ValidationError, RecursionError) as error:
        raise InputError(f"{path} does not list the classes under `names`: {error}.") from None
    numbered = description.names.items() if isinstance(description.names, dict) else enumerate(description.names)
    return _Classes({number: name.strip() for number, name in numbered}, bool(description.kpt_shape))


def _label_file(image: Path, folder: Path, texts: dict[Path, Path]) -> Path | None:
    """Under `labels` in place of the last `images` in the path, or else beside the image."""
    parts = list(image.relative_to(folder).with_suffix("").parts)
    if places := [index for index, part in enumerate(parts[:-1]) if part == "images"]:
        parts[places[-1]] = "labels"
    return texts.get(folder.joinpath(*parts)) or texts.get(image.with_suffix(""))


def _read_text(path: Path) -> str:
    try:
        return read_file(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _read_labels(path: Path | None, classes: _Classes) -> list[Region | None]:
    regions = []
    for number, line in enumerate(_read_text(path).splitlines() if path else [], 1):
        if not (fields := line.partition("#")[0].split()):
            continue
        try:
            regions.append(_read_line(fields, classes))
        except ValueError as error:
            raise InputError(f"Line {number} of {path} {error}.") from None
    return regions


def _read_line(fields: list[str], classes: _Classes) -> Region | None:
    """A class, then a box or a polygon, then perhaps the confidence that YOLO adds to its predictions."""
    try:
        class_number, *numbers = (float(field.replace(",", ".")) for field in fields)
    except ValueError:
        raise ValueError(f"must be numbers with spaces between them, and is {' '.join(fields)[:60]!r}") from None
    if class_number not in classes.names:
        raise ValueError(f"has the class {fields[0][:20]}, which has no name. Add it to the list of classes")
    if classes.has_poses:
        numbers = numbers[:4]
    if len(numbers) < 4:
        raise ValueError("is too short. It needs a class, and a box of four numbers or a polygon of six or more")
    score = numbers.pop() if len(numbers) % 2 else 1.0
    if not (0 <= score <= 1 and all(math.isfinite(one) and -_OVERSHOOT <= one <= 1 + _OVERSHOOT for one in numbers)):
        raise ValueError("has a number that is not a fraction from 0 to 1. Divide pixels by the image's size")
    label = classes.names[int(class_number)]
    if len(numbers) == 4:
        x, y, width, height = numbers
        region = box_region(label, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
    else:
        region = polygon_region(label, [np.reshape(numbers, (-1, 2))])
    return region and replace(region, score=score)
