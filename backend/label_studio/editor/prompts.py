"""Reading the points and boxes of an interactive request."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from backend import limits
from backend.errors import InputError
from backend.label_studio.config.parsing import Config
from backend.label_studio.protocol import Entry
from model_adapters.interfaces import Box, Point, Prompt


class Geometry(msgspec.Struct):
    """A point or a rectangle, in percent. A rectangle turns clockwise about its own top-left corner."""

    x: float
    y: float
    width: float = 0
    height: float | None = None
    rotation: float = 0

    def corners(self, size_wh: tuple[float, float]) -> list[tuple[float, float]]:
        """In fractions of the image, whose size matters because the turn happens in pixels."""
        cos, sin = math.cos(math.radians(self.rotation)), math.sin(math.radians(self.rotation))
        aspect, width, height = size_wh[0] / size_wh[1], self.width, self.height or 0
        return [
            ((self.x + across * cos - down * sin / aspect) / 100, (self.y + across * sin * aspect + down * cos) / 100)
            for across, down in ((0, 0), (width, 0), (width, height), (0, height))
        ]

    def upright_box(self, size_wh: tuple[float, float]) -> Box:
        xs, ys = zip(*self.corners(size_wh), strict=True)
        return Box(_clip(min(xs)), _clip(min(ys)), _clip(max(xs)), _clip(max(ys)))


@dataclass(frozen=True)
class Drawn:
    """One object that the annotator asked for."""

    prompt: Prompt
    region_id: str
    control: str
    label_names: tuple[str, ...]


def is_drawn(entry: Entry) -> bool:
    """Whether the entry is a point or a box.

    Its type cannot say: a point also comes as `labels`, or as `brushlabels` when a brush label is selected.
    """
    return "x" in entry.value and "y" in entry.value


def editor_size(entry: Entry) -> tuple[int, int] | None:
    size = (round(entry.original_width or 0), round(entry.original_height or 0))
    return size if min(size) > 0 else None


def read_prompts(entries: Sequence[Entry], config: Config) -> list[Drawn]:
    """The objects on the image of the last entry: one for each box, and one for all the points."""
    last = entries[-1]
    regions: dict[str, list[Entry]] = {}
    for index, entry in enumerate(entries):
        if (entry.to_name, entry.item_index or 0) == (last.to_name, last.item_index or 0):
            regions.setdefault(entry.id or str(index), []).append(entry)
    if len(regions) > limits.PROMPTS:
        raise InputError(
            f"There are more than {limits.PROMPTS} pending points or boxes. Accept or reject the suggestion first."
        )

    drawn, points, clicked = [], [], []
    for region in regions.values():
        try:
            geometry = msgspec.convert(region[0].value, Geometry)
        except msgspec.ValidationError as error:
            raise InputError(f"A point or box cannot be read: {error}.") from None
        if geometry.height is None:
            points.append(Point(_clip(geometry.x / 100), _clip(geometry.y / 100), region[0].is_positive is not False))
            clicked += region
            continue
        box = geometry.upright_box(editor_size(region[0]) or (1, 1))
        if box.right > box.left and box.bottom > box.top:
            drawn.append(Drawn(box, region[0].id, region[0].from_name, _label_names(region, config)))
    if any(point.positive for point in points):
        drawn.append(Drawn(tuple(points), clicked[0].id, clicked[0].from_name, _label_names(clicked, config)))
    return drawn


def stored_labels(entry: Entry) -> list[str]:
    names = entry.value.get(entry.type) or entry.value.get("labels")
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def _label_names(entries: Sequence[Entry], config: Config) -> tuple[str, ...]:
    """Both the value and the alias of each label. The editor sends the alias, which an output may not have."""
    names: list[str] = []
    for entry in entries:
        control = config.control(entry.from_name)
        for stored in stored_labels(entry):
            names += [*(label.value for label in (control.labels if control else ()) if label.stored == stored), stored]
    return tuple(dict.fromkeys(filter(None, names)))


def _clip(fraction: float) -> float:
    return min(max(fraction, 0.0), 1.0)
