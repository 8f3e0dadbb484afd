"""Which control a result goes to, and under which label."""

from collections.abc import Sequence
from typing import Literal, cast

import msgspec

from backend import limits
from backend.errors import InputError
from backend.label_studio.config.parsing import Config, Control, Label, Source, folded

Shape = Literal["brush", "bitmask", "polygon", "vector", "rectangle", "videorectangle"]
_OUTPUTS = ("brush", "bitmask", "polygon", "vector", "rectangle", "videorectangle")


class Target(msgspec.Struct, frozen=True, omit_defaults=True):
    shape: Shape
    from_name: str
    to_name: str
    label: str | None = None
    labels_name: str | None = None
    """The control that holds the label: the same one, a shared `<Labels>`, or none."""
    rotated: bool = False
    polygon_detail: float = 1.0


class Query(msgspec.Struct, frozen=True, omit_defaults=True):
    """A phrase for the detector, and what its finds become."""

    phrase: str
    target: Target
    threshold: float | None = None


class Outputs:
    """The controls of one image or video that can take a result, best first.

    Masks and outlines come before rectangles, and otherwise the config's order holds. A rectangle
    marked `smart` is a prompt, unless there is nothing else. A `smartOnly` rectangle always is.
    """

    def __init__(self, config: Config, source: Source) -> None:
        controls = config.controls_on(source)
        able = [one for one in controls if one.shape in _OUTPUTS and not (one.smart_only and one.shape == "rectangle")]
        plain = [one for one in able if not (one.shape == "rectangle" and one.marked_smart)]
        self.controls = sorted(plain or able, key=lambda control: control.shape == "rectangle")
        self._shared = [control for control in controls if control.tag == "labels"]
        self._prompt_boxes = [one for one in controls if one.shape == "rectangle" and one not in self.controls]
        self._source = source

    @property
    def label_names(self) -> list[str]:
        """The labels that a result can have, as people see them."""
        return list(dict.fromkeys(label.value for *_, label in self.choices()))

    def is_prompt_box(self, control_name: str, label_names: Sequence[str]) -> bool:
        """Whether a stored box was only a prompt.

        If no output has its label, it cannot have been answered, so it counts as an object.
        """
        control = next((one for one in self._prompt_boxes if one.name == control_name), None)
        if control is None:
            return False
        answerable = set(map(folded, self.label_names))
        return control.smart_only or all(folded(name) in answerable for name in label_names)

    def choices(self) -> list[tuple[Control, Control, Label]]:
        """Each output with each label that it can carry, and the control which holds that label."""
        return [
            (control, holder, label)
            for control in self.controls
            for holder in ([control] if control.has_own_labels else self._shared)
            for label in holder.labels
        ]

    def for_label(self, names: Sequence[str], prompt_control: str = "", *, boxes_first: bool = False) -> Target:
        """The output for a prompt whose label has one of these names.

        The control that the prompt was drawn with is used only if no other can take the result.
        """
        self.require()
        everything = self.choices()
        if not names or not everything:
            control = next((one for one in self.controls if one.name != prompt_control), self.controls[0])
            own = [choice for choice in everything if choice[0] is control]
            return self._target(*own[0]) if len(own) == 1 else self._target(control, None, None)
        choices = [choice for choice in everything if choice[0].name != prompt_control] or everything
        for control in sorted(self.controls, key=lambda one: boxes_first and one.shape != "rectangle"):
            own = [choice for choice in choices if choice[0] is control]
            for same in (str, folded):
                for name in map(same, names):
                    for choice in own:
                        if name in (same(choice[2].value), same(choice[2].alias)):
                            return self._target(*choice)
        raise InputError(
            f"The label {names[0][:60]!r} is missing from the output control {choices[0][1].name!r}. Add it there."
        )

    def queries(self, *, skipped_too: bool = False) -> list[Query]:
        """What to detect. Each label goes to its best output alone, so that an object becomes one region."""
        owners: dict[str, Control] = {}
        queries: dict[str, Query] = {}
        for control, holder, label in self.choices():
            if (control.skip or holder.skip or label.skip) and not skipped_too:
                continue
            if owners.setdefault(folded(label.value), control) is control:
                for phrase in label.phrases:
                    if any(character.isalnum() for character in phrase):
                        queries.setdefault(phrase, self.query(phrase, control, holder, label))
        if len(queries) > limits.PHRASES:
            raise InputError(
                f"The config asks for {len(queries)} phrases, and the limit is {limits.PHRASES}. "
                "Set model_skip on some."
            )
        return list(queries.values())

    def query(self, phrase: str, control: Control, holder: Control, label: Label) -> Query:
        if len(phrase) > limits.PHRASE_CHARACTERS:
            raise InputError(
                f"The phrase {phrase[:40]!r}... is over {limits.PHRASE_CHARACTERS} characters long. Use a few words."
            )
        threshold = next(
            (value for value in (label.threshold, control.threshold, holder.threshold) if value is not None), None
        )
        return Query(phrase, self._target(control, holder, label), threshold)

    @property
    def tile_px(self) -> int | None:
        return next((control.tile_px for control in (*self.controls, *self._shared) if control.tile_px), None)

    def require(self) -> None:
        if not self.controls:
            wanted = (
                "VideoRectangle" if self._source.tag == "video" else "BrushLabels, PolygonLabels or RectangleLabels"
            )
            raise InputError(
                f"No control can hold a result on {self._source.name!r}. Add a {wanted} tag with that toName."
            )

    def _target(self, control: Control, holder: Control | None, label: Label | None) -> Target:
        if control.has_own_labels:
            holder = control
        labels_name = holder.name if holder else None
        shape = cast(Shape, control.shape)
        return Target(
            shape,
            control.name,
            self._source.name,
            label.stored if label else None,
            labels_name,
            control.rotated,
            control.polygon_detail,
        )
