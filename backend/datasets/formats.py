"""The formats that a set can be written in."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path, PurePosixPath

from backend.datasets.coco_writer import CocoWriter
from backend.datasets.sets import Writer
from backend.datasets.voc_writer import VocWriter
from backend.datasets.yolo_writer import YoloWriter


class Format(StrEnum):
    COCO = "coco"
    YOLO = "yolo"
    YOLO_SEG = "yolo-seg"
    VOC = "voc"

    def writer(self, folder: Path, parts: Sequence[str]) -> Writer:
        if self is Format.COCO:
            return CocoWriter(folder, parts)
        if self is Format.VOC:
            return VocWriter(folder, parts)
        return YoloWriter(folder, parts, polygons=self is Format.YOLO_SEG)

    def places(self, parts: Sequence[str], *, with_images: bool) -> list[str]:
        """The files and folders that such a set takes up."""
        if self is Format.COCO:
            labels, images = (
                [str(PurePosixPath(part, name)) for part in parts] for name in ("instances.json", "images")
            )
        elif self is Format.VOC:
            labels, images = ["Annotations", "ImageSets", "labels.txt"], ["JPEGImages"]
        else:
            labels, images = ["data.yaml", "labels"], ["images"]
        return labels + images if with_images else labels
