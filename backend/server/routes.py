"""The HTTP routes, free of any web framework, so that both hosts serve the same ones."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST

from backend.errors import presentable
from backend.label_studio.protocol import PredictRequest, SetupRequest, WebhookRequest, parse
from backend.preannotation.identity import models_version
from backend.server.caller import Caller
from backend.server.front import Front
from backend.server.guards import UnauthorizedError
from backend.server.status_page import status_page


@dataclass(frozen=True)
class Answer:
    body: bytes
    content_type: str = "application/json"
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Route:
    method: str
    answer: Callable[[Front, bytes, Caller], Answer]
    waits: bool = True
    """False for those that take no time, and so need no thread."""


def as_json(value: Any) -> Answer:
    return Answer(msgspec.json.encode(value))


def as_error(raised: Exception) -> Answer:
    error = presentable(raised)
    challenge = (
        {"WWW-Authenticate": 'Basic realm="samdino", charset="UTF-8"'} if isinstance(error, UnauthorizedError) else {}
    )
    return Answer(msgspec.json.encode({"error": str(error)}), status=error.status, headers=challenge)


def _ready(front: Front, *_: object) -> Answer:
    front.check_ready()
    return as_json({"status": "READY"})


def _status(front: Front, *_: object) -> Answer:
    policy = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'"}
    return Answer(status_page(front).encode(), "text/html; charset=utf-8", headers=policy)


_HEALTH = Route("GET", lambda *_: as_json({"status": "UP"}), waits=False)
ROUTES = {
    "/": _HEALTH,
    "/health": _HEALTH,
    "/setup": Route("POST", lambda front, body, _: as_json(front.setup(parse(body, SetupRequest)))),
    "/webhook": Route("POST", lambda front, body, _: as_json(front.webhook(parse(body, WebhookRequest))), waits=False),
    "/versions": Route("GET", lambda front, *_: as_json({"versions": [models_version(front.models)]}), waits=False),
    "/predict": Route("POST", lambda front, body, caller: as_json(front.predict(parse(body, PredictRequest), caller))),
    "/ready": Route("GET", _ready),
    "/status": Route("GET", _status),
    "/metrics": Route("GET", lambda front, *_: Answer(front.metrics.exposition(), CONTENT_TYPE_LATEST)),
}
