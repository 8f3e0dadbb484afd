"""Writing Pascal VOC's detection layout: an XML file of boxes for each image, and a list for each part."""

from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

from backend.datasets.sets import Example


class VocWriter:
    jpeg_only, holds_crowds = True, True  # Readers add ".jpg" to each name in a list.

    def __init__(self, folder: Path, parts: Sequence[str]) -> None:
        self._folder = folder
        self._lists = {part: f"ImageSets/Main/{part or 'train'}.txt" for part in parts}
        (folder / "Annotations").mkdir()
        (folder / "ImageSets/Main").mkdir(parents=True)
        for path in self._lists.values():
            (folder / path).touch()

    def image_path(self, example: Example) -> str:
        return f"JPEGImages/{example.file_name}"

    def add(self, example: Example, class_numbers: Sequence[int]) -> None:
        (width, height), stem = example.size_wh, PurePosixPath(example.file_name).stem
        root = _element("annotation", {"folder": "JPEGImages", "filename": example.file_name, "segmented": 0})
        root.append(_element("size", {"width": width, "height": height, "depth": 3}))
        for region in example.regions:
            left, top, right, bottom = map(round, region.box_px(example.size_wh).tolist())
            # VOC counts pixels from 1, and includes both ends.
            xmin, ymin = min(left + 1, width), min(top + 1, height)
            box = {"xmin": xmin, "ymin": ymin, "xmax": max(right, xmin), "ymax": max(bottom, ymin)}
            facts = {"name": region.label, "pose": "Unspecified", "truncated": 0, "difficult": int(region.crowd)}
            item = _element("object", facts)
            item.append(_element("bndbox", box))
            root.append(item)
        ElementTree.indent(root)
        ElementTree.ElementTree(root).write(self._folder / "Annotations" / f"{stem}.xml", "utf-8")
        with (self._folder / self._lists[example.part]).open("a", encoding="utf-8") as file:
            file.write(f"{stem}\n")

    def finish(self, labels: Sequence[str]) -> list[str]:
        (self._folder / "labels.txt").write_text("".join(f"{label}\n" for label in labels), "utf-8")
        return list(self._lists.values())


def _element(tag: str, children: Mapping[str, object]) -> ElementTree.Element:
    element = ElementTree.Element(tag)
    for name, value in children.items():
        ElementTree.SubElement(element, name).text = str(value)
    return element
