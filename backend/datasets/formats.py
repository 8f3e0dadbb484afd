"""The formats that a set can be written in."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path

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

    def top_names(self, parts: Sequence[str]) -> list[str]:
        """The files and folders at the top of such a set."""
        if self is Format.COCO:
            return list(filter(None, parts)) or ["instances.json", "images"]
        if self is Format.VOC:
            return ["Annotations", "ImageSets", "JPEGImages", "labels.txt"]
        return ["data.yaml", "images", "labels"]
