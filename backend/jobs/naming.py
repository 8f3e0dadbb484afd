"""Naming the object of a click that comes without a label."""

import msgspec

from backend.errors import InputError
from backend.jobs.requests import Search
from backend.label_studio.config.targets import Outputs, Query, Target
from backend.label_studio.protocol import Task, parse
from model_adapters.interfaces import Box, Point, Prompt

NAMING_FLOOR = 0.3
"""A share of the detector's default threshold. It can be low, since the click has said that there is an object."""
NAMING_WAIT_S = 5
"""Clicks wait for an image's search only until it is this old. After that they take the label that was last used."""


class _Labels(msgspec.Struct):
    """Only these keys of a value are parsed, and not its mask."""

    labels: list[str] = []
    brushlabels: list[str] = []
    bitmasklabels: list[str] = []
    polygonlabels: list[str] = []
    vectorlabels: list[str] = []
    rectanglelabels: list[str] = []


class _Result(msgspec.Struct):
    value: _Labels = msgspec.field(default_factory=_Labels)


class _Draft(msgspec.Struct):
    result: list[_Result] = []
    updated_at: str = ""


def naming_search(outputs: Outputs) -> Search | None:
    """The search for faint boxes of every label. None if there is no choice to make."""
    try:
        wanted = outputs.queries(skipped_too=True)
    except InputError:
        return None  # Too many phrases for the detector, which is no reason to refuse the click.
    queries = tuple(Query(one.phrase, Target("rectangle", "any", "image", one.target.label, "any")) for one in wanted)
    if not queries or len(outputs.label_names) < 2:
        return None
    return Search(queries, threshold_scale=NAMING_FLOOR)


def point_on_object(prompt: Prompt) -> Point:
    """The first positive click, or the middle of the prompt box."""
    if isinstance(prompt, Box):
        return Point((prompt.left + prompt.right) / 2, (prompt.top + prompt.bottom) / 2)
    return next(point for point in prompt if point.positive)


def last_label(task: Task, outputs: Outputs) -> str:
    """The label of the annotator's newest region on this task, or else the config's first."""
    known = [label.stored for *_, label in outputs.choices()]
    draft = max(parse(bytes(task.drafts), list[_Draft]), key=lambda one: one.updated_at, default=_Draft())
    used = (
        name for result in reversed(draft.result) for names in msgspec.structs.astuple(result.value) for name in names
    )
    return next((name for name in used if name in known), known[0])
