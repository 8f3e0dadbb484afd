"""Whole projects: exactly one prediction for each task, whatever is killed."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from backend.label_studio.api.access import Access
from backend.label_studio.api.client import Api
from backend.label_studio.config.templates import label_config
from backend.label_studio.protocol import Prediction
from backend.pool.activity import active_runs
from backend.preannotation.stored_predictions import Store
from tests.support.bodies import request
from tests.support.label_studio import LEGACY_TOKEN
from tests.support.media_server import MediaServer
from tests.support.pictures import encoded, photo
from tests.support.processes import VERSION, Backend, RedisServer, wait_for

CAT = encoded(photo("cat"), "JPEG")
BOXES = label_config("boxes", ["cat"])  # A shared <Labels>, which Label Studio's bulk import would drop.


@pytest.fixture(scope="module")
def up(label_studio):
    """Answers "Retrieve predictions" after two seconds."""
    variables = {"LABEL_STUDIO_URL": label_studio.url, "LABEL_STUDIO_API_KEY": LEGACY_TOKEN}
    with (
        RedisServer() as redis,
        Backend("--predict-timeout", "2", "--lookahead", "0", REDIS_URL=redis.url, **variables) as process,
    ):
        process.redis_server = redis
        yield process


class Cats:
    """A project of cat photos. The downloads of the `held` ones wait for `release`, so a run stays unfinished."""

    def __init__(self, label_studio, media, count, held=()):
        self.label_studio, self.id, released = label_studio, label_studio.project(BOXES), threading.Event()

        def when_released(handler):
            released.wait(60)
            handler.reply(200, CAT)

        urls = [media.add(f"{self.id}-{n}.jpg", when_released if n in held else CAT) for n in range(count)]
        self.tasks = label_studio.add_tasks(self.id, [{"image": url} for url in urls])
        self.annotate, self.release = ("annotate", "--project", self.id), released.set

    def versions(self):
        return [[one["model_version"] for one in task["predictions"]] for task in self.label_studio.tasks(self.id)]

    def wait_until_begun(self):
        wait_for(lambda: any(self.versions()), every_s=0.2)
        assert not all(self.versions())

    def assert_one_each(self):
        assert self.versions() == [[VERSION]] * len(self.tasks)


@pytest.fixture
def cats(label_studio, media):
    return Cats(label_studio, media, 12, held=range(5, 11))


def test_a_run_reports_counts_and_failures_and_the_next_does_only_what_is_left(up, label_studio, media):
    cats = Cats(label_studio, media, 4)
    media.add(f"{cats.id}-1.jpg", b"broken")
    assert "Would pre-annotate 4 tasks" in up.run(*cats.annotate, "--dry-run").stdout
    assert media.requests == []

    first = up.run(*cats.annotate, "--limit", 3, REDIS_URL="")

    assert (first.returncode, cats.versions()) == (1, [[VERSION], [], [VERSION], []])
    lines = [" ".join(line.split()) for line in first.stdout.splitlines()]
    assert "cat 2" in lines
    assert any(line.startswith(f"{cats.tasks[1]} ") and "is not an image" in line for line in lines)
    assert "3/3, " in first.stderr
    media.add(f"{cats.id}-1.jpg", CAT)
    assert up.run(*cats.annotate).returncode == 0
    cats.assert_one_each()
    assert len(media.requests) == 5


def test_a_view_narrows_the_run(up, label_studio, media):
    cats = Cats(label_studio, media, 3)
    last = {"filter": "filter:tasks:id", "operator": "equal", "type": "Number", "value": cats.tasks[2]}
    view = label_studio.call(
        "POST",
        "/api/dm/views",
        {"project": cats.id, "data": {"title": "Last", "filters": {"conjunction": "and", "items": [last]}}},
    )
    assert up.run(*cats.annotate, "--view", view["id"]).returncode == 0
    assert cats.versions() == [[], [], [VERSION]]


def test_overwrite_replaces_only_our_own_predictions_and_no_annotation(up, label_studio, media):
    cats = Cats(label_studio, media, 2)
    old = [
        {"task": cats.tasks[0], "result": [], "model_version": version}
        for version in ("theirs", "samdino:older", VERSION)
    ]
    label_studio.call("POST", f"/api/projects/{cats.id}/import/predictions", old)
    label_studio.call("POST", f"/api/tasks/{cats.tasks[0]}/annotations", {"result": []})
    before = label_studio.tasks(cats.id)[0]

    assert up.run(*cats.annotate, "--overwrite").returncode == 0

    after = label_studio.tasks(cats.id)[0]
    assert sorted((one["model_version"], len(one["result"])) for one in after["predictions"]) == [
        (VERSION, 2),
        ("theirs", 0),
    ]
    assert after["annotations"] == before["annotations"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_resumes(up, cats, number):
    with up.start(*cats.annotate) as run:
        cats.wait_until_begun()
        assert [one.project for one in active_runs(up.pool.redis)] == [cats.id]
        run.popen.send_signal(number)
        assert run.popen.wait(10) != 0
        assert "Traceback" not in run.log
    cats.release()
    assert up.run(*cats.annotate).returncode == 0
    cats.assert_one_each()


@pytest.mark.parametrize("victim", ["worker", "redis"])
def test_a_run_rides_out_a_restart(up, cats, victim):
    with up.start(*cats.annotate) as run:
        cats.wait_until_begun()
        up.redis_server.restart() if victim == "redis" else os.kill(up.workers("batch")[0].pid, signal.SIGKILL)
        cats.release()
        assert run.popen.wait(200) == 0
    cats.assert_one_each()


def test_two_runs_at_once_do_the_work_once(up, cats, media):
    with up.start(*cats.annotate) as one, up.start(*cats.annotate) as other:
        wait_for(lambda: "Another run is at work" in one.log + other.log)
        cats.release()
        assert (one.popen.wait(200), other.popen.wait(200)) == (0, 0)
    cats.assert_one_each()
    assert len(media.requests) == len(cats.tasks)


@pytest.mark.parametrize("lands", ["at once", "after the retry"])
def test_an_import_whose_reply_is_lost_is_not_doubled(up, label_studio, media, lands):
    cats, imports = Cats(label_studio, media, 1), []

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
        done = up.run(*cats.annotate, LABEL_STUDIO_URL=proxy.url)

    assert (done.returncode, len(imports)) == (0, 1 if lands == "at once" else 2)
    cats.assert_one_each()


def test_a_task_that_label_studio_refuses_costs_only_itself(label_studio, media):
    cats = Cats(label_studio, media, 3)
    predictions = dict.fromkeys(cats.tasks, Prediction([], 0, VERSION)) | {
        cats.tasks[1]: Prediction([], "not a score", VERSION)
    }
    api = Api(Access(label_studio.url, LEGACY_TOKEN))
    assert list(Store(api, cats.id, VERSION).save(predictions)) == [cats.tasks[1]]
    assert cats.versions() == [[VERSION], [], [VERSION]]


def test_overlapping_requests_for_a_task_get_one_prediction_between_them(connected, media):
    url = media.add("slow.jpg", lambda handler: (time.sleep(0.3), handler.reply(200, CAT)))
    with ThreadPoolExecutor() as threads:
        replies = list(threads.map(connected.post, [request(url, label_config=BOXES)] * 3))
    assert sorted(bool(reply.json()["results"][0]) for reply in replies) == [False, False, True]
    assert connected.results(request(url, label_config=BOXES))


def test_retrieve_predictions_is_answered_in_time_and_finished_in_the_background(up, label_studio, cats):
    label_studio.call("POST", "/api/ml", {"project": cats.id, "url": up.url, "title": "samdino"})

    def retrieve():
        everything = {"selectedItems": {"all": True, "excluded": []}}
        label_studio.call("POST", f"/api/dm/actions?id=retrieve_tasks_predictions&project={cats.id}", everything)

    retrieve()
    cats.wait_until_begun()
    retrieve()  # An impatient lead asks again, and an annotator opens the last task.
    label_studio.call("GET", f"/api/tasks/{cats.tasks[-1]}", params={"project": cats.id})
    cats.release()
    up.wait_for_log(f"of project {cats.id} in the background", 120)

    cats.assert_one_each()
    assert "tasks were not done in 2 s" in up.log
