"""The recommended label configs. One shared `<Labels>` keeps an accepted mask from gaining a stray copy."""

from collections.abc import Sequence
from enum import StrEnum
from importlib.resources import files
from string import Template
from xml.sax.saxutils import quoteattr

from backend.errors import InputError

COLOURS = ("#e6194b", "#3cb44b", "#4363d8", "#f58231", "#911eb4", "#12a5c0", "#f032e6", "#9a6324", "#808000", "#000075")


class TemplateName(StrEnum):
    MASKS = "masks"
    POLYGONS = "polygons"
    BOXES = "boxes"
    VIDEO = "video"


def split_labels(text: str) -> list[str]:
    if labels := list(dict.fromkeys(filter(None, (label.strip() for label in text.split(","))))):
        return labels
    raise InputError("No labels were given. Pass them as --labels cat,dog.")


def label_config(template: TemplateName, labels: Sequence[str]) -> str:
    tags = (
        f'<Label value={quoteattr(label)} background="{COLOURS[index % len(COLOURS)]}"/>'
        for index, label in enumerate(labels)
    )
    return Template(files(__name__).joinpath(f"{template}.xml").read_text("utf-8")).substitute(
        labels="\n    ".join(tags)
    )
