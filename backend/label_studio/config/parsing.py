"""A label config: its images and videos, the controls on them, and the `model_*` settings."""

import difflib
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from backend.errors import InputError
from backend.label_studio.config.task_data import look_up
from backend.label_studio.config.xml_tree import Tag, read_tags

SHAPES = ("brush", "bitmask", "polygon", "vector", "rectangle", "ellipse", "keypoint", "videorectangle")
_CONTROLS = {*SHAPES, *(f"{shape}labels" for shape in SHAPES), "labels", "textarea"}
_SETTINGS = (
    "predicted_values",
    "model_score_threshold",
    "model_skip",
    "model_obb",
    "model_polygon_detail",
    "model_tile_size",
)
_TRUE, _FALSE = ("true", "1", "yes"), ("false", "0", "no")


@dataclass(frozen=True)
class Label:
    value: str
    alias: str = ""
    predicted_values: tuple[str, ...] = ()
    threshold: float | None = None
    skip: bool = False
    offset: int | None = None
    """Where its tag starts, unless it comes from the task's data."""

    @property
    def stored(self) -> str:
        """The spelling that results must use."""
        return self.alias or self.value

    @property
    def phrases(self) -> tuple[str, ...]:
        """What the detector looks for."""
        return tuple(as_phrase(text) for text in self.predicted_values or (self.value,))


@dataclass(frozen=True)
class Control:
    name: str
    tag: str
    to_names: tuple[str, ...]
    labels: tuple[Label, ...]
    labels_from_data: str
    marked_smart: bool
    smart_only: bool
    skip: bool
    threshold: float | None
    rotated: bool
    polygon_detail: float
    tile_px: int | None

    @property
    def shape(self) -> str:
        """Empty for a shared `<Labels>`."""
        return self.tag.removesuffix("labels")

    @property
    def has_own_labels(self) -> bool:
        return self.tag.endswith("labels")


@dataclass(frozen=True)
class Source:
    """An `<Image>` or a `<Video>`."""

    name: str
    tag: str
    value: str
    is_list: bool
    frame_rate: str


@dataclass(frozen=True)
class Config:
    sources: tuple[Source, ...]
    controls: tuple[Control, ...]

    def source(self, name: str) -> Source | None:
        return next((source for source in self.sources if source.name == name), None)

    def control(self, name: str) -> Control | None:
        return next((control for control in self.controls if control.name == name), None)

    def controls_on(self, source: Source) -> list[Control]:
        return [control for control in self.controls if source.name in control.to_names]

    def for_task(self, data: Mapping[str, Any]) -> "Config":
        """The config with the labels that `<Labels value="$key">` takes from the task."""

        def filled(control: Control) -> Control:
            items = look_up(data, control.labels_from_data) if control.labels_from_data else None
            if not isinstance(items, list):
                return control
            tags = (
                Tag("label", {key.lower(): str(text) for key, text in item.items()}, 0)
                for item in items
                if isinstance(item, dict)
            )
            return replace(control, labels=control.labels + tuple(replace(_label(tag), offset=None) for tag in tags))

        return replace(self, controls=tuple(map(filled, self.controls)))


@lru_cache(maxsize=32)
def parse_config(xml: str) -> Config:
    tags = read_tags(xml)
    sources = tuple(
        Source(
            tag.attributes.get("name", ""),
            tag.name,
            tag.get("valuelist") or tag.get("value"),
            bool(tag.get("valuelist")),
            tag.get("framerate"),
        )
        for tag in tags
        if tag.name in ("image", "video")
    )
    if not sources:
        raise InputError(
            "The label config has no <Image> or <Video> tag. Connect this backend to an image or video project."
        )
    return Config(sources, tuple(_control(tag) for tag in tags if tag.name in _CONTROLS))


def folded(text: str) -> str:
    """The text without the differences of case, spacing and Unicode form that nobody means."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def as_phrase(text: str) -> str:
    """`traffic_light` and `TrafficLight` as words."""
    return folded(re.sub(r"_|(?<=[a-z]{2})(?=[A-Z][a-z])", " ", text))


def _control(tag: Tag) -> Control:
    _refuse_misspelt_settings(tag)
    tile_px = _number(tag, "model_tile_size", 128, 100_000)
    return Control(
        name=tag.attributes.get("name", ""),
        tag=tag.name,
        to_names=(tag.attributes.get("toname", ""), *(name.strip() for name in tag.get("toname").split(","))),
        labels=tuple(_label(child) for child in tag.descendants() if child.name == "label"),
        labels_from_data=tag.get("value")[1:]
        if tag.name.endswith("labels") and tag.get("value").startswith("$")
        else "",
        marked_smart=tag.get("smart").lower() in _TRUE,
        smart_only=tag.get("smartonly").lower() in _TRUE,
        skip=_flag(tag, "model_skip"),
        threshold=_number(tag, "model_score_threshold", 0, 1),
        rotated=_flag(tag, "model_obb"),
        polygon_detail=_number(tag, "model_polygon_detail", 0.1, 10) or 1.0,
        tile_px=None if tile_px is None else int(tile_px),
    )


def _label(tag: Tag) -> Label:
    _refuse_misspelt_settings(tag)
    return Label(
        value=tag.attributes.get("value") or tag.text.strip(),
        alias=tag.attributes.get("alias", ""),
        predicted_values=tuple(
            filter(None, (text.strip() for text in re.split("[,;，、]", tag.get("predicted_values"))))
        ),
        threshold=_number(tag, "model_score_threshold", 0, 1),
        skip=_flag(tag, "model_skip"),
        offset=tag.offset,
    )


def _number(tag: Tag, attribute: str, low: float, high: float) -> float | None:
    if not (text := tag.get(attribute)):
        return None
    if re.fullmatch(r"\d*[.,]?\d+", text) and low <= (number := float(text.replace(",", "."))) <= high:
        return number
    raise InputError(f"{attribute}={text[:40]!r} on {_described(tag)} must be a number from {low} to {high}.")


def _flag(tag: Tag, attribute: str) -> bool:
    if (text := tag.get(attribute).lower()) not in ("", *_TRUE, *_FALSE):
        raise InputError(f"{attribute}={text[:40]!r} on {_described(tag)} must be true or false.")
    return text in _TRUE


def _refuse_misspelt_settings(tag: Tag) -> None:
    for attribute in tag.attributes:
        if attribute.startswith(("model", "predict")) and attribute not in _SETTINGS:
            for meant in difflib.get_close_matches(attribute, _SETTINGS, 1, 0.85):
                raise InputError(f"{attribute} on {_described(tag)} is not a setting. Did you mean {meant}?")


def _described(tag: Tag) -> str:
    return f"the {tag.name} {(tag.get('name') or tag.get('value'))[:60]!r}"
