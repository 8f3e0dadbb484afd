"""The recommended label configs.

Each has one row of labels, so that a region has one label, which the editor shows and Label Studio's export writes.
That export reads polygons and masks only from `PolygonLabels` and `BrushLabels`. With those, the editor sends a
click without a label, and the backend names the object.
"""

from collections.abc import Sequence
from enum import StrEnum
from importlib.resources import files
from string import Template
from xml.sax.saxutils import quoteattr

from backend.errors import InputError

COLOURS = ("#e6194b", "#3cb44b", "#4363d8", "#f58231", "#911eb4", "#12a5c0", "#f032e6", "#9a6324", "#808000", "#000075")


class TemplateName(StrEnum):
    POLYGONS = "polygons"
    MASKS = "masks"
    BOXES = "boxes"
    VIDEO = "video"


def split_labels(text: str) -> list[str]:
    if labels := list(dict.fromkeys(filter(None, (label.strip() for label in text.split(","))))):
        return labels
    raise InputError("No labels were given. Pass them as --labels cat,dog.")


def label_colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def label_config(template: TemplateName, labels: Sequence[str]) -> str:
    tags = (f'<Label value={quoteattr(label)} background="{label_colour(n)}"/>' for n, label in enumerate(labels))
    return Template(files(__name__).joinpath(f"{template}.xml").read_text("utf-8")).substitute(
        labels="\n    ".join(tags)
    )
