"""Opened tasks, clicks and bulk runs beside busy programs and stalled servers."""

import json
import socket
import sys
import time
from contextlib import ExitStack

import numpy as np

from tests.benchmarks.harness import SIZES, bulk_request, relative, timed_post
from tests.support.bodies import config, point, request
from tests.support.media_server import MediaServer
from tests.support.processes import Backend, Process, wait_for

BOXES = config("RectangleLabels", ["person", "cat", "cup"])
MASKS = config("BrushLabels", ["person", "cat", "cup"], 'model_score_threshold="0.005"')
STALLED = 200


def _settle(up):
    """Until the embedding that an opened task starts is done, since the next annotator would not come that soon."""
    while len({up.counter("interactive", "busy_seconds") for _ in range(2)}) > 1:
        pass


def _open(bench, up, xml, count=5):
    seconds = []
    for _ in range(count):
        seconds.append(timed_post(up, request(bench.new_image(SIZES["2 MP"])[1], label_config=xml))[0])
        _settle(up)
    return seconds


def busy_programs(bench):
    """Two programs that spin, started from the same terminal as the pool."""
    with Backend() as up:

        def measure():
            bulk = [timed_post(up, bulk_request(bench.new_image(SIZES["2 MP"])[1], BOXES))[0] for _ in range(5)]
            return _open(bench, up, BOXES), _open(bench, up, MASKS, 3), bulk

        _open(bench, up, MASKS, 1)
        quiet = measure()
        with ExitStack() as programs:
            for _ in range(2):
                programs.enter_context(Process([sys.executable, "-c", "while True: pass"]))
            busy = measure()
    titles = ("Opening a task with boxes", "Opening a task with masks", "A task of a bulk run")
    for title, ours, reference, target in zip(titles, busy, quiet, ("4x", "4x", "any, if it moves"), strict=True):
        relative(title, ours, reference, target)


def stalled_hosts(bench):
    with Backend("--download-timeout", "80") as up:
        url = bench.new_image(SIZES["2 MP"])[1]

        def clicks(count=60):
            return [timed_post(up, request(url, [point(*bench.spot())]))[0] for _ in range(count)]

        def send_without_waiting(callers, body):
            data, caller = json.dumps(body).encode(), socket.create_connection(("127.0.0.1", up.port))
            callers.enter_context(caller)
            caller.sendall(b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%b" % (len(data), data))

        clicks(3)
        usual_click, usual_task = clicks(), _open(bench, up, BOXES)
        for kind, entries in (("clicks", [point(50, 50)]), ("opened tasks", None)):
            with MediaServer() as host, ExitStack() as callers:
                host.otherwise = lambda handler: handler.connection.recv(1)
                for number in range(STALLED):
                    send_without_waiting(
                        callers, request(f"{host.url}/{number}.jpg", entries, BOXES.replace("cup", "thing"))
                    )
                wait_for(lambda host=host: len({path for path, _ in host.requests}) == STALLED)
                relative(f"Click beside {STALLED} stalled {kind}", clicks(), usual_click, "3x")
                relative(f"Task beside {STALLED} stalled {kind}", _open(bench, up, BOXES), usual_task, "2x")
        with ExitStack() as callers:
            for first in [bench.new_image(SIZES["2 MP"])[1] for _ in range(40)]:
                send_without_waiting(callers, request(first, [point(50, 50)]))
            beside = clicks()
            relative("Click beside 40 first clicks", beside, usual_click, "3x")
            relative("The slowest of those", beside, usual_click, "none", np.max)
        start = time.monotonic()
        _settle(up)
        print(f"After their callers hung up, the worker was idle within {time.monotonic() - start:.1f} s")
