"""The parts of Label Studio's requests that matter. The rest, such as the inlined annotations, is skipped unparsed."""

from statistics import fmean
from typing import Any, TypeVar

import msgspec

from backend.errors import InputError

Body = TypeVar("Body")
Result = dict[str, Any]
"""One entry of an annotation's or a prediction's `result` list."""


class _Versioned(msgspec.Struct):
    model_version: str | None = None


class Task(msgspec.Struct, omit_defaults=True):
    data: dict[str, Any]
    id: int | None = None
    drafts: msgspec.Raw = msgspec.Raw(b"[]")
    """Parsed only when needed, since it may hold megabytes of masks."""
    created_at: str | None = None
    """Tells a task from one with the same id in another Label Studio."""
    overlap: int | None = None
    """How many annotations the task wants."""
    predictions: list[_Versioned] | None = None


class Entry(msgspec.Struct, omit_defaults=True):
    """One result of the editor. A region is one or more of these under one id."""

    value: dict[str, Any] = {}
    id: str = ""
    from_name: str = ""
    to_name: str = ""
    type: str = ""
    is_positive: bool | None = None
    original_width: float | None = None
    original_height: float | None = None
    item_index: int | None = None
    meta: dict[str, Any] | None = None
    score: float | None = None


class Context(msgspec.Struct):
    result: list[Entry] = []


class Draft(Context):
    updated_at: str = ""


class Params(msgspec.Struct):
    context: Context | None = None


class ProjectRequest(msgspec.Struct, kw_only=True):
    project: str | int | None = None

    @property
    def project_id(self) -> int | None:
        """Label Studio sends `<id>.<creation time>`."""
        head = str(self.project).partition(".")[0]
        return int(head) if head.isdecimal() and len(head) < 19 else None


class PredictRequest(ProjectRequest):
    tasks: list[Task]
    label_config: str
    params: Params | None = None

    @property
    def context(self) -> Context | None:
        return self.params.context if self.params else None


class SetupRequest(ProjectRequest):
    schema: Any = None
    """The label config."""


class _Id(msgspec.Struct):
    id: int


class WebhookRequest(msgspec.Struct):
    """Anyone may send one, so nothing but numbers is read from it."""

    action: str = ""
    project: _Id | None = None
    task: _Id | None = None


class Prediction(msgspec.Struct):
    result: list[Result]
    score: float
    model_version: str


def as_prediction(results: list[Result], version: str) -> Prediction:
    return Prediction(results, fmean([result.get("score", 0) for result in results] or [0]), version)


def parse(body: bytes, kind: type[Body]) -> Body:
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"The request is not the UTF-8 JSON that Label Studio sends: {error}.") from None
