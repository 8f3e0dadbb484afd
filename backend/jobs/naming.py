"""Naming the object of a click that comes without a label."""

from collections.abc import Iterable

import msgspec
import numpy as np

from backend.errors import InputError
from backend.jobs.requests import Preannotate, Search, Wanted
from backend.label_studio.config.targets import Outputs, Query, Target
from backend.label_studio.protocol import Task, parse
from backend.media.location import Media
from backend.pool.client import Call
from backend.pool.messages import Lane, Urgency
from backend.regions import Region
from model_adapters.geometry import boxes
from model_adapters.geometry.masks import Mask
from model_adapters.interfaces import Box, Prompt

NAMING_FLOOR = 0.3
"""Of the detector's default threshold. It can be low, since the click has said that there is an object."""
_MAX_CANDIDATES = 32
_MIN_IOU = 0.1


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


def naming_search(media: Media, outputs: Outputs, urgency: Urgency) -> Call | None:
    """The call that finds faint boxes of every label. None if there is no choice to make."""
    try:
        wanted = outputs.queries(skipped_too=True)
    except InputError:
        return None  # Too many phrases for the detector, which is no reason to refuse the click.
    queries = tuple(Query(one.phrase, Target("rectangle", "any", "image", one.target.label, "any")) for one in wanted)
    if not queries or len(outputs.label_names) < 2:
        return None
    return Call("preannotate", Preannotate((Search(((media, None),), queries),), NAMING_FLOOR), Lane.BATCH, urgency)


def regions_under(prompt: Prompt, regions: Iterable[Region]) -> list[Region]:
    """The surest regions whose boxes hold the first positive click, or the middle of the prompt box."""
    if isinstance(prompt, Box):
        x, y = (prompt.left + prompt.right) / 2, (prompt.top + prompt.bottom) / 2
    else:
        x, y = next((point.x, point.y) for point in prompt if point.positive)
    holding = (one for one in regions if one.box.left <= x <= one.box.right and one.box.top <= y <= one.box.bottom)
    return sorted(holding, key=lambda region: -region.score)[:_MAX_CANDIDATES]


def last_label(task: Task, outputs: Outputs) -> str:
    """The label of the annotator's newest region on this task, or else the config's first."""
    known = [label.stored for *_, label in outputs.choices()]
    draft = max(parse(bytes(task.drafts), list[_Draft]), key=lambda one: one.updated_at, default=_Draft())
    used = (
        name for result in reversed(draft.result) for names in msgspec.structs.astuple(result.value) for name in names
    )
    return next((name for name in used if name in known), known[0])


def best_target(wanted: Wanted, mask: Mask) -> Target:
    """That of the candidate which is surest and fits the mask best."""
    if not wanted.candidates or not mask.area:
        return wanted.target
    mask_box = np.array(mask.bounds) / (*mask.size_wh, *mask.size_wh)
    fits = boxes.ious(boxes.stack(one.box for one in wanted.candidates), mask_box)
    merits = np.where(fits >= _MIN_IOU, fits * [one.score for one in wanted.candidates], 0)
    return wanted.candidates[merits.argmax()].target if merits.any() else wanted.target
