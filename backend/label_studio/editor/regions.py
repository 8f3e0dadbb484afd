"""Reading the results of an annotation or a prediction back into objects."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import msgspec

from backend.errors import InputError
from backend.label_studio.config.parsing import Config, folded
from backend.label_studio.config.targets import Outputs
from backend.label_studio.editor.prompts import editor_size, stored_labels
from backend.label_studio.editor.shapes import kind_of, read_shape
from backend.label_studio.protocol import Entry, Result
from backend.regions import Region, Size

CROWD_NOTE = "iscrowd"
"""Label Studio has no crowds, so one is marked by this note, which the editor shows and keeps with the region."""


@dataclass(frozen=True)
class StoredRegion:
    """The results that share one id. Each repeats the geometry, and may add a label."""

    kind: str
    entries: list[Entry]

    @property
    def image(self) -> tuple[str, int]:
        return self.entries[0].to_name, self.entries[0].item_index or 0

    @property
    def size_wh(self) -> Size | None:
        """The image's size when it was labelled. The editor stores 1x1 for an image that it has not loaded."""
        size_wh = editor_size(self.entries[0])
        return None if size_wh == (1, 1) else size_wh

    def labels(self, config: Config | None) -> list[str]:
        """The one that the editor draws comes first. With a config, an alias becomes the name that people see.

        On accepting a suggestion, the editor adds a copy under whichever point or box label is selected. Relabelling
        leaves that copy as it was, so it counts only if the region has no other label.
        """
        labelled = [entry for entry in self.entries if entry.type.endswith("labels") and stored_labels(entry)]
        proper = [entry for entry in labelled if entry.type in (f"{self.kind}labels", "labels")]
        names: dict[str, str] = {}
        for entry in proper or labelled:
            control = config and config.control(entry.from_name)
            shown = {label.stored: label.value for label in control.labels} if control else {}
            for stored in stored_labels(entry):
                name = shown.get(stored, stored)
                names.setdefault(folded(name), name)
        if config and not any(control.has_own_labels for control in config.controls):
            return [self.entries[0].from_name]  # In a project without any labels, each control is one class.
        return list(names.values())

    def is_prompt_box(self, config: Config) -> bool:
        source = config.source(self.image[0])
        if self.kind != "rectangle" or source is None:
            return False
        outputs = Outputs(config, source)
        return outputs.is_prompt_box(self.entries[0].from_name, self.labels(config))


@dataclass
class Reading:
    regions: list[Region] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    """What was not read as an object, and why."""


def stored_regions(results: Sequence[Result]) -> list[StoredRegion]:
    by_id: dict[object, list[Entry]] = {}
    for index, result in enumerate(results):
        try:
            entry = msgspec.convert({**result, "id": str(result.get("id") or "")}, Entry, strict=False)
        except (msgspec.ValidationError, TypeError) as error:
            raise InputError(f"A region cannot be read ({error}). Draw it again.") from None
        if kind_of(entry.value) or entry.id in by_id:
            by_id.setdefault(entry.id or index, []).append(entry)
    return [StoredRegion(kind_of(entries[0].value) or "", entries) for entries in by_id.values()]


def read_objects(stored: Sequence[StoredRegion], config: Config | None, size_wh: Size | None = None) -> Reading:
    """`size_wh` serves for results that give no size. Without a config, every box counts as an object."""
    reading = Reading()
    for one in stored:
        labels, first = one.labels(config), one.entries[0]
        if one.kind == "keypoint":
            reading.left_out.append("A point, which is a prompt and not an object")
        elif config and one.is_prompt_box(config):
            reading.left_out.append("A prompt box, which is not an object")
        elif not labels:
            reading.left_out.append("A region without a label")
        elif region := _read_shape(labels[0], one, size_wh):
            crowd = CROWD_NOTE in ((first.meta or {}).get("text") or ())
            score = 1.0 if first.score is None else first.score
            reading.regions.append(replace(region, score=score, image=one.image, crowd=crowd))
            reading.left_out += [f"The label {label!r} of a region that is {labels[0]!r} first" for label in labels[1:]]
        else:
            reading.left_out.append("A region that encloses nothing, such as an open line")
    return reading


def read_regions(results: Sequence[Result], config: Config | None = None) -> list[Region]:
    """The objects, with polygons filled in as masks, for scoring and drawing."""
    return [
        region.with_mask(one.size_wh) if one.size_wh else region
        for one in stored_regions(results)
        for region in read_objects([one], config).regions
    ]


def _read_shape(label: str, stored: StoredRegion, size_wh: Size | None) -> Region | None:
    try:
        return read_shape(label, stored.entries[0].value, stored.size_wh or size_wh or (1, 1))
    except (KeyError, TypeError, ValueError, OSError, msgspec.ValidationError):
        raise InputError(f"A {stored.kind} region of {label!r} is malformed. Draw it again.") from None
