"""Writing YOLO: a text file of boxes or polygons for each image, and `data.yaml`."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import yaml

from backend.datasets.sets import Example
from backend.regions import Region, Size


class YoloWriter:
    jpeg_only, holds_crowds = False, False

    def __init__(self, folder: Path, parts: Sequence[str], *, polygons: bool) -> None:
        self._folder, self._parts = folder, parts
        self._numbers_of = _polygon_numbers if polygons else _box_numbers
        for part in parts:
            (folder / "labels" / part).mkdir(parents=True, exist_ok=True)

    def image_path(self, example: Example) -> str:
        return str(PurePosixPath("images", example.part, example.file_name))

    def add(self, example: Example, class_numbers: Sequence[int]) -> None:
        lines = []
        for region, class_number in zip(example.regions, class_numbers, strict=True):
            numbers = self._numbers_of(region, example.size_wh)
            lines.append(("%d" + " %.6f" * len(numbers) + "\n") % (class_number, *numbers))
        path = self._folder / "labels" / example.part / example.file_name
        path.with_suffix(".txt").write_text("".join(lines), "utf-8")

    def finish(self, labels: Sequence[str]) -> list[str]:
        folders = {part or "train": str(PurePosixPath("images", part)) for part in self._parts}
        folders.setdefault("val", folders.get("test") or folders["train"])  # Trainers refuse a file without one.
        # Without a `path`, the folders are taken from where this file is, so the set can be moved.
        description = {**folders, "nc": len(labels), "names": dict(enumerate(labels))}
        (self._folder / "data.yaml").write_text(
            yaml.safe_dump(description, allow_unicode=True, sort_keys=False), "utf-8"
        )
        return ["data.yaml"]


def _box_numbers(region: Region, _: Size) -> list[float]:
    left, top, right, bottom = region.box.xyxy
    return [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]


def _polygon_numbers(region: Region, size_wh: Size) -> list[float]:
    return (region.as_polygon_px(size_wh) / size_wh).clip(0, 1).ravel().tolist()
