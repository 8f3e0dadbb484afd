"""The default HTTP host."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor

from fastapi import FastAPI, Request, Response
from starlette.requests import ClientDisconnect

from backend import limits
from backend.errors import AbandonedError, UnavailableError
from backend.server.caller import Caller
from backend.server.front import Front
from backend.server.guards import admit, check_size
from backend.server.routes import ROUTES, Answer, Route, as_error


def create_app(front: Front, basic_auth: tuple[str, str] | None) -> FastAPI:
    app = FastAPI(openapi_url=None)
    for path, route in ROUTES.items():
        app.add_route(path, _endpoint(front, basic_auth, path, route), [route.method])
    return app


def _endpoint(
    front: Front, basic_auth: tuple[str, str] | None, path: str, route: Route
) -> Callable[[Request], Awaitable[Response]]:
    # Each route has threads of its own, so that predicts which wait never hold up `/setup` or `/status`.
    threads, free = ThreadPoolExecutor(limits.WAITING_REQUESTS), asyncio.Semaphore(limits.WAITING_REQUESTS)

    async def answer_on_a_thread(request: Request, body: bytes) -> Answer:
        if free.locked():
            raise UnavailableError(
                f"The queue is full: {limits.WAITING_REQUESTS} requests are waiting. Try again, or add workers."
            )
        caller = Caller(request.headers.get("user-agent"))
        hanging_up = asyncio.ensure_future(request.receive())  # After the body, the only message is a disconnect.
        hanging_up.add_done_callback(lambda _: caller.cancel(AbandonedError("The caller has hung up.")))
        try:
            async with free:
                return await asyncio.wrap_future(threads.submit(route.answer, front, body, caller))
        finally:
            hanging_up.cancel()

    async def endpoint(request: Request) -> Response:
        try:
            admit(path, request.headers.get("authorization"), request.headers.get("origin"), basic_auth)
            body = await _body(request, path)
            if route.waits:
                answer = await answer_on_a_thread(request, body)
            else:
                answer = route.answer(front, body, Caller(request.headers.get("user-agent")))
        except ClientDisconnect:
            return Response(status_code=400)
        except Exception as error:
            answer = as_error(error)
        return Response(answer.body, answer.status, answer.headers, answer.content_type)

    return endpoint


async def _body(request: Request, path: str) -> bytes:
    check_size(path, int(request.headers.get("content-length", 0)))
    chunks, size = [], 0
    async for chunk in request.stream():
        check_size(path, size := size + len(chunk))
        chunks.append(chunk)
    return b"".join(chunks)
