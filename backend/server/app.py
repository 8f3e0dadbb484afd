"""The default HTTP host."""

from collections.abc import Awaitable, Callable

import anyio
from fastapi import FastAPI, Request, Response
from starlette.requests import ClientDisconnect

from backend.errors import UnavailableError
from backend.server.front import Front
from backend.server.guards import admit, check_size
from backend.server.routes import ROUTES, Route, as_error

_THREADS_PER_ROUTE = 256


def create_app(front: Front, basic_auth: tuple[str, str] | None) -> FastAPI:
    def endpoint_for(path: str, route: Route) -> Callable[[Request], Awaitable[Response]]:
        threads = anyio.CapacityLimiter(_THREADS_PER_ROUTE)

        async def endpoint(request: Request) -> Response:
            try:
                admit(path, request.headers.get("authorization"), request.headers.get("origin"), basic_auth)
                body = await _body(request, path)
                if not threads.available_tokens:
                    raise UnavailableError(
                        f"The queue is full: {_THREADS_PER_ROUTE} requests are waiting. Try again, or add workers."
                    )
                answer = (
                    await anyio.to_thread.run_sync(route.answer, front, body, limiter=threads)
                    if route.waits
                    else route.answer(front, body)
                )
            except ClientDisconnect:
                return Response(status_code=400)
            except Exception as error:
                answer = as_error(error)
            return Response(answer.body, answer.status, answer.headers, answer.content_type)

        return endpoint

    app = FastAPI(openapi_url=None)
    for path, route in ROUTES.items():
        app.add_route(path, endpoint_for(path, route), [route.method])
    return app


async def _body(request: Request, path: str) -> bytes:
    check_size(path, int(request.headers.get("content-length", 0)))
    chunks, size = [], 0
    async for chunk in request.stream():
        check_size(path, size := size + len(chunk))
        chunks.append(chunk)
    return b"".join(chunks)
