"""The HTTP routes."""

from collections.abc import Awaitable, Callable
from typing import Any

import anyio
import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import ClientDisconnect

from backend.errors import UnavailableError, presentable
from backend.label_studio.protocol import PredictRequest, SetupRequest, WebhookRequest, parse
from backend.server.front import Front
from backend.server.guards import admit, check_size, error_headers
from backend.server.status_page import status_page

Handler = Callable[[bytes], Awaitable[Any]]

_MAX_PREDICTS = 256


def create_app(front: Front, basic_auth: tuple[str, str] | None) -> FastAPI:
    app = FastAPI(openapi_url=None)
    predicts = anyio.CapacityLimiter(_MAX_PREDICTS)

    def route(method: str, *paths: str) -> Callable[[Handler], None]:
        def register(handler: Handler) -> None:
            async def endpoint(request: Request) -> Response:
                try:
                    admit(paths[0], request.headers.get("authorization"), request.headers.get("origin"), basic_auth)
                    reply = await handler(await _body(request, paths[0]))
                except ClientDisconnect:
                    return Response(status_code=400)
                except Exception as raised:
                    error = presentable(raised)
                    return _json({"error": str(error)}, error.status, error_headers(error))
                return reply if isinstance(reply, Response) else _json(reply)

            for path in paths:
                app.add_route(path, endpoint, [method])

        return register

    # These four run on the event loop and wait for nothing: Label Studio allows them a second.
    @route("GET", "/health", "/")
    async def health(_: bytes) -> Any:
        return {"status": "UP"}

    @route("POST", "/setup")
    async def setup(body: bytes) -> Any:
        return front.setup(parse(body, SetupRequest))

    @route("POST", "/webhook")
    async def webhook(body: bytes) -> Any:
        return front.webhook(parse(body, WebhookRequest))

    @route("GET", "/versions")
    async def versions(_: bytes) -> Any:
        return {"versions": [front.version]}

    @route("POST", "/predict")
    async def predict(body: bytes) -> Any:
        if not predicts.available_tokens:
            raise UnavailableError(
                f"The queue is full: {_MAX_PREDICTS} requests are waiting. Try again, or add workers."
            )
        return await anyio.to_thread.run_sync(
            lambda: _json(front.predict(parse(body, PredictRequest))), limiter=predicts
        )

    @route("GET", "/ready")
    async def ready(_: bytes) -> Any:
        await anyio.to_thread.run_sync(front.readiness)
        return {"status": "READY"}

    @route("GET", "/status")
    async def status(_: bytes) -> Any:
        policy = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'"}
        return HTMLResponse(await anyio.to_thread.run_sync(status_page, front), headers=policy)

    @route("GET", "/metrics")
    async def metrics(_: bytes) -> Any:
        return Response(await anyio.to_thread.run_sync(front.metrics.exposition), media_type=CONTENT_TYPE_LATEST)

    return app


async def _body(request: Request, path: str) -> bytes:
    check_size(path, int(request.headers.get("content-length", 0)))
    chunks, size = [], 0
    async for chunk in request.stream():
        check_size(path, size := size + len(chunk))
        chunks.append(chunk)
    return b"".join(chunks)


def _json(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), status, headers, media_type="application/json")
