"""Whole projects: exactly one prediction for each task, whatever is killed."""

import os
import signal
import threading

import pytest

from backend.label_studio.config.templates import label_config
from backend.pool.activity import active_runs
from backend.preannotation.identity import identity_of
from model_adapters.names import ModelName, ModelPair
from tests.support.label_studio import LEGACY_TOKEN
from tests.support.media_server import MediaServer
from tests.support.pictures import disc, encoded
from tests.support.processes import OWLVIT, SAM, RedisServer, wait_for
from tests.support.stand_ins import StandInBackend

BALL = encoded(disc()[0], "JPEG")
BOXES = label_config("boxes", ["ball"])  # A shared <Labels>, which Label Studio's bulk import would drop.
VERSION = identity_of(BOXES, ModelPair(ModelName.of(OWLVIT), ModelName.of(SAM))).version


@pytest.fixture(scope="module")
def up(label_studio):
    """Answers "Retrieve predictions" after one second."""
    variables = {"LABEL_STUDIO_URL": label_studio.url, "LABEL_STUDIO_API_KEY": LEGACY_TOKEN}
    with (
        RedisServer() as redis,
        StandInBackend("--predict-timeout", "1", "--lookahead", "0", REDIS_URL=redis.url, **variables) as process,
    ):
        process.redis_server = redis
        yield process


class Balls:
    """A project of pictures of a ball. The `held` ones wait for `release`, so a run stays unfinished."""

    def __init__(self, label_studio, media, count, held=()):
        self.label_studio, self.id, released = label_studio, label_studio.project(BOXES), threading.Event()

        def when_released(handler):
            released.wait(60)
            handler.reply(200, BALL)

        urls = [media.add(f"{self.id}-{n}.jpg", when_released if n in held else BALL) for n in range(count)]
        self.tasks = label_studio.add_tasks(self.id, [{"image": url} for url in urls])
        self.annotate, self.release = ("annotate", "--project", self.id), released.set

    def versions(self):
        return self.label_studio.versions(self.id)

    def wait_until_begun(self):
        wait_for(lambda: any(self.versions()), every_s=0.2)
        assert not all(self.versions())

    def assert_one_each(self):
        assert self.versions() == [[VERSION]] * len(self.tasks)


@pytest.fixture
def balls(label_studio, media):
    return Balls(label_studio, media, 12, held=range(5, 11))


def test_a_run_reports_counts_and_failures_and_the_next_does_only_what_is_left(up, label_studio, media):
    balls = Balls(label_studio, media, 4)
    media.add(f"{balls.id}-1.jpg", b"broken")
    assert "Would pre-annotate 4 tasks" in up.run_here(*balls.annotate, "--dry-run").output
    assert media.requests == []

    first = up.run_here(*balls.annotate, "--limit", 3, REDIS_URL="")

    assert first.returncode == 1
    assert balls.versions() == [[VERSION], [], [VERSION], []]
    lines = [" ".join(line.split()) for line in first.output.splitlines()]
    assert "ball 2" in lines
    assert any(line.startswith(f"{balls.tasks[1]} ") and "is not an image" in line for line in lines)
    assert "3/3, " in first.output
    media.add(f"{balls.id}-1.jpg", BALL)
    assert up.run_here(*balls.annotate).returncode == 0
    balls.assert_one_each()
    assert len(media.requests) == 5


def test_a_view_narrows_the_run(up, label_studio, media):
    balls = Balls(label_studio, media, 3)
    last = {"filter": "filter:tasks:id", "operator": "equal", "type": "Number", "value": balls.tasks[2]}
    view = label_studio.call(
        "POST",
        "/api/dm/views",
        {"project": balls.id, "data": {"title": "Last", "filters": {"conjunction": "and", "items": [last]}}},
    )
    assert up.run_here(*balls.annotate, "--view", view["id"]).returncode == 0
    assert balls.versions() == [[], [], [VERSION]]


def test_overwrite_replaces_only_our_own_predictions_and_no_annotation(up, label_studio, media):
    balls = Balls(label_studio, media, 2)
    old = [
        {"task": balls.tasks[0], "result": [], "model_version": version}
        for version in ("theirs", "samdino:older", VERSION)
    ]
    label_studio.call("POST", f"/api/projects/{balls.id}/import/predictions", old)
    label_studio.call("POST", f"/api/tasks/{balls.tasks[0]}/annotations", {"result": []})
    before = label_studio.tasks(balls.id)[0]

    assert up.run_here(*balls.annotate, "--overwrite").returncode == 0

    after = label_studio.tasks(balls.id)[0]
    assert sorted((one["model_version"], len(one["result"])) for one in after["predictions"]) == [
        (VERSION, 2),
        ("theirs", 0),
    ]
    assert after["annotations"] == before["annotations"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_resumes(up, balls, number):
    with up.start(*balls.annotate) as run:
        balls.wait_until_begun()
        assert [one.project for one in active_runs(up.pool.redis)] == [balls.id]
        run.popen.send_signal(number)
        assert run.popen.wait(10) != 0
        assert "Traceback" not in run.log
    balls.release()
    assert up.run_here(*balls.annotate).returncode == 0
    balls.assert_one_each()


@pytest.mark.parametrize("victim", ["worker", "redis"])
def test_a_run_rides_out_a_restart(up, balls, victim):
    with up.start(*balls.annotate) as run:
        balls.wait_until_begun()
        up.redis_server.restart() if victim == "redis" else os.kill(up.workers("batch")[0].pid, signal.SIGKILL)
        balls.release()
        assert run.popen.wait(200) == 0
    balls.assert_one_each()


def test_two_runs_at_once_do_the_work_once(up, balls, media):
    with up.start(*balls.annotate) as one, up.start(*balls.annotate) as other:
        wait_for(lambda: "Another run is at work" in one.log + other.log)
        balls.release()
        assert one.popen.wait(200) == 0
        assert other.popen.wait(200) == 0
    balls.assert_one_each()
    assert len(media.requests) == len(balls.tasks)


@pytest.mark.parametrize("lands", ["at once", "after the retry"])
def test_an_import_whose_reply_is_lost_is_not_doubled(up, label_studio, media, lands):
    balls, imports = Balls(label_studio, media, 1), []

    def relay(handler):
        body = handler.rfile.read(int(handler.headers["Content-Length"] or 0))

        def send():
            return label_studio.http.request(
                handler.command, handler.path, content=body, headers={"Content-Type": "application/json"}
            )

        if (handler.command, handler.path) == ("POST", "/api/predictions/"):
            imports.append(send)
            if len(imports) == 1:
                return send() if lands == "at once" else None
            imports[0]()
        response = send()
        return handler.reply(response.status_code, response.content)

    with MediaServer() as proxy:
        proxy.otherwise = relay
        done = up.run_here(*balls.annotate, LABEL_STUDIO_URL=proxy.url)

    assert done.returncode == 0
    assert len(imports) == (1 if lands == "at once" else 2)
    balls.assert_one_each()


def test_a_task_that_label_studio_refuses_costs_only_itself(up, label_studio, media):
    balls = Balls(label_studio, media, 3)

    def spoil_the_second(body):
        if body.startswith(b'{"task":%d,' % balls.tasks[1]):
            return body.replace(b'"model_version"', b'"score":"not a score","model_version"')
        return body

    with MediaServer() as proxy:
        proxy.otherwise = lambda handler: label_studio.relay(handler, spoil_the_second)
        done = up.run_here(*balls.annotate, LABEL_STUDIO_URL=proxy.url)

    assert "Label Studio refused POST /api/predictions/" in done.output
    assert balls.versions() == [[VERSION], [], [VERSION]]


def test_retrieve_predictions_is_answered_in_time_and_finished_in_the_background(up, label_studio, balls):
    label_studio.call("POST", "/api/ml", {"project": balls.id, "url": up.url, "title": "samdino"})

    label_studio.retrieve(balls.id)
    balls.wait_until_begun()
    label_studio.retrieve(balls.id)  # An impatient lead asks again, and an annotator opens the last task.
    label_studio.call("GET", f"/api/tasks/{balls.tasks[-1]}", params={"project": balls.id})
    balls.release()
    up.wait_for_log(f"of project {balls.id} in the background", 120)

    balls.assert_one_each()
    assert "tasks were not done in 1 s" in up.log
