"""What the readers give and the writers take, whatever the format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from backend.errors import InputError
from backend.local_paths import IMAGE_SUFFIXES, files_under, is_image
from backend.regions import Region, Size


@dataclass(frozen=True)
class SetImage:
    """An image of a set that is being read."""

    name: str
    """As the set calls it."""
    path: Path
    regions: Callable[[], list[Region | None]] | None = None
    """Absent if the image is not labelled. They are made on demand, so that a large set's masks do not fill memory,
    and an object with no area inside the image is None."""
    size_wh: Size | None = None
    """The size that its labels were made for, if the format says."""


@dataclass
class LabelledSet:
    images: list[SetImage] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    used_labels: set[str] = field(default_factory=set)
    has_outlines: bool = False
    """Whether a COCO file has polygons or masks, so that `evaluate` scores those too."""
    left_out: list[tuple[str, str]] = field(default_factory=list)
    """The place and the reason of whatever the reader passed over."""


@dataclass(frozen=True)
class Example:
    """An image of a set that is being written."""

    file_name: str
    size_wh: Size
    part: str
    """train, val or test. Empty in a set that is not split."""
    regions: Sequence[Region]
    task_id: int
    is_predicted: bool = False


class Writer(Protocol):
    """Writes labels into a folder as they come, and keeps none in memory."""

    jpeg_only: bool
    holds_crowds: bool

    def image_path(self, example: Example) -> str:
        """Where the example's image belongs, within the set."""

    def add(self, example: Example, class_numbers: Sequence[int]) -> None:
        """The numbers count from 0, and there is one for each region."""

    def finish(self, labels: Sequence[str]) -> list[str]:
        """Write the files by which a reader opens the set, and give their paths within it."""


def read_image_folder(folder: Path) -> LabelledSet:
    """Images without labels."""
    found = LabelledSet()
    for path in files_under(folder):
        name = path.relative_to(folder).as_posix()
        if is_image(path):
            found.images.append(SetImage(name, path))
        else:
            found.left_out.append((name, "Not an image, going by its name"))
    if not found.images:
        raise InputError(f"{folder} holds no image ({', '.join(IMAGE_SUFFIXES)}). Give another folder.")
    return found
