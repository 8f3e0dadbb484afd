"""Work that is ready never waits for work that is not, and work that nobody waits for is dropped."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import msgspec
import pytest

from backend.errors import DeadlineError
from backend.jobs.requests import Detect, Embed, ImageSearch, Search
from backend.label_studio.config.targets import Query, Target
from backend.media.location import locate
from backend.pool.messages import Urgency
from backend.pool.presence import pool_models
from model_adapters.geometry.masks import mask_iou
from model_adapters.names import ModelName, ModelPair
from tests.support.bodies import config, pixels, point, request
from tests.support.media_server import MediaServer
from tests.support.pictures import clip, disc, encoded, rolling
from tests.support.processes import wait_for
from tests.support.stand_ins import StandInBackend
from tests.support.tracks import track, video_request

DISC, TRUTH = disc()
BOXES = config("RectangleLabels")


def click(url):
    return request(url, [point(50, 50, (600, 400))])


def detect(models, url):
    search = Search((Query("ball", Target("rectangle", "out", "image", "ball", "out")),))
    return Detect(models, (ImageSearch(((locate(url, 1, 1), None),), search),))


class StalledHost(MediaServer):
    """It accepts every request and answers none, and counts the callers who hang up."""

    def __init__(self):
        super().__init__()
        self.otherwise, self.hung_up = self.stall, []

    def stall(self, handler):
        handler.connection.recv(1)
        self.hung_up.append(handler.path)


@contextmanager
def sent(backend, body):
    """A request whose caller hangs up at the end of the block."""
    data = msgspec.json.encode(body)
    with socket.create_connection(("127.0.0.1", backend.port)) as connection:
        connection.sendall(b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%b" % (len(data), data))
        yield connection


@pytest.mark.parametrize("body_for", [click, lambda url: request(url, label_config=BOXES)], ids=["clicks", "tasks"])
def test_200_stalled_requests_hold_up_neither_a_click_nor_a_task(backend, media, body_for):
    _, cached = backend.new_image(media)
    backend.results(click(cached))
    with StalledHost() as stalled, ExitStack() as requests:
        for number in range(200):
            requests.enter_context(sent(backend, body_for(f"{stalled.url}/{number}.png")))
        wait_for(lambda: len({path for path, _ in stalled.requests}) == 200)

        assert backend.results(click(cached))
        assert backend.results(click(backend.new_image(media)[1]))
        assert backend.results(request(backend.new_image(media)[1], label_config=BOXES))
        assert stalled.hung_up == []


def test_40_first_clicks_do_not_hold_up_a_cached_click(backend, media):
    _, cached = backend.new_image(media)
    backend.results(click(cached))
    mark, _ = backend.new_image(media)
    with ThreadPoolExecutor(40) as threads:
        with backend.holding("embed", mark):
            firsts = [threads.submit(backend.results, click(backend.new_image(media, mark)[1])) for _ in range(40)]
            wait_for(lambda: len(media.requests) == 41)

            assert backend.results(click(cached))
            assert not any(first.done() for first in firsts)
        assert all(first.result() for first in firsts)


def test_an_opened_task_goes_before_a_bulk_run(backend, media):
    mark, bulk = backend.new_image(media)
    with ThreadPoolExecutor() as threads:
        with backend.holding("detect", mark):
            run = threads.submit(backend.post, request([bulk] * 2, label_config=BOXES))
            backend.wait_for_call("detect", mark)

            assert backend.results(request(backend.new_image(media)[1], label_config=BOXES))
        assert all(run.result().json()["results"])


def test_a_bulk_run_goes_on_past_tasks_whose_host_stalls(backend, media):
    mark, healthy = backend.new_image(media)
    with StalledHost() as stalled:
        urls = [*(f"{stalled.url}/{number}.png" for number in range(6)), healthy]
        with sent(backend, request(urls, label_config=BOXES)):
            backend.wait_for_call("detect", mark)

            assert stalled.hung_up == []


def test_a_click_does_not_wait_for_work_that_interrupted_its_embedding(backend, media):
    (first, first_url), (second, second_url) = backend.new_image(media), backend.new_image(media)
    with backend.holding("embed", second):
        with backend.holding("embed", first):
            backend.pool.send(Embed(locate(first_url, 1, 1)), Urgency.AHEAD, 60)
            backend.wait_for_call("embed", first)
            backend.pool.send(Embed(locate(second_url, 1, 1)), Urgency.SOON, 60)
            backend.wait_for_call("embed", second)

        assert backend.results(click(first_url))
        assert len(backend.calls("embed", first)) == 1


def test_a_download_ends_when_its_caller_hangs_up(backend):
    with StalledHost() as stalled:
        with sent(backend, click(f"{stalled.url}/a.png")):
            wait_for(lambda: stalled.requests)

        wait_for(lambda: stalled.hung_up, 10)  # The download's own time-out is 30 s.


def test_an_embedding_ends_when_its_caller_hangs_up(backend, media):
    mark, url = backend.new_image(media)
    with backend.holding("embed", mark):
        with sent(backend, click(url)):
            backend.wait_for_call("embed", mark)

        backend.wait_for_call("embed-dropped", mark)


def test_a_job_ends_when_its_caller_is_killed(backend, media):
    mark, url = backend.new_image(media)
    with backend.holding("embed", mark), backend.another_front() as front, sent(front, click(url)):
        backend.wait_for_call("embed", mark)
        front.popen.kill()

        backend.wait_for_call("embed-dropped", mark)


def test_a_job_that_waits_past_its_deadline_is_never_started(backend, media):
    (first, first_url), (second, second_url) = backend.new_image(media), backend.new_image(media)
    pool = backend.pool
    models = pool_models(pool.workers())
    with backend.holding("detect", first):
        running = pool.submit(detect(models, first_url), Urgency.NOW, 60)
        backend.wait_for_call("detect", first)
        with pytest.raises(DeadlineError):
            pool.run(detect(models, second_url), Urgency.NOW, 0.2)
        backend.wait_until_dropped("batch", jobs_left=1)
    running.result()
    pool.run(detect(models, backend.new_image(media)[1]), Urgency.BULK, 60)

    assert backend.calls("detect", second) == []


def test_a_superseded_click_is_dropped_and_the_newer_one_shares_its_embedding(backend, media):
    (mark, url), clicks = backend.new_image(media), [point(50, 50), point(52, 50)]
    with ThreadPoolExecutor() as threads:
        with backend.holding("embed", mark):
            older = threads.submit(backend.results, request(url, clicks[:1]))
            backend.wait_for_call("embed", mark)
            newer = threads.submit(backend.results, request(url, clicks))

            assert older.result() == []
        assert len(newer.result()) == 1
    assert len(backend.calls("embed", mark)) == 1


def test_a_job_gets_the_detector_that_it_names_and_its_download_holds_up_nobody(backend, media):
    pool = backend.pool
    other = ModelPair(ModelName.of("owner/other"), pool_models(pool.workers()).segmenter)
    with backend.holding("download", "other"):
        waiting = [pool.submit(detect(other, backend.new_image(media)[1]), Urgency.NOW, 60) for _ in range(3)]
        backend.wait_for_call("download", "other")

        assert backend.results(request(backend.new_image(media)[1], label_config=BOXES))
    assert [len(reply.result().results) for reply in waiting] == [1, 1, 1]
    wait_for(lambda: "owner/other" in [model.name for model in backend.workers("batch")[0].models])


def test_only_models_run_on_the_model_thread(backend, media):
    frames, boxes = rolling(2)
    backend.results(click(backend.new_image(media)[1]))
    backend.results(request(backend.new_image(media)[1]))
    backend.results(video_request(media.add("a.mp4", clip(frames)), [track("t", "car", 1, boxes["red"][0])]))

    assert {call.thread for call in backend.calls("embed") + backend.calls("detect")} == {"models"}
    for codec in ("decode_any_image", "image", "encode"):
        assert backend.calls(codec)
        assert "models" not in {call.thread for call in backend.calls(codec)}


@pytest.fixture(scope="module")
def rechecking():
    """It checks a cached image again at every click."""
    with StandInBackend(RECHECK_AFTER_S=0) as up:
        yield up


def test_the_check_of_a_cached_image_delays_no_click(rechecking, media):
    url, released = media.add("a.png", encoded(DISC)), threading.Event()
    media.add(
        "a.png", lambda handler: released.wait(60) if media.count("a.png") > 1 else handler.reply(200, encoded(DISC))
    )
    rechecking.results(click(url))
    wait_for(lambda: media.count("a.png") == 2)

    assert mask_iou(pixels(rechecking.results(click(url))), TRUTH) > 0.95
    assert media.count("a.png") == 2
    released.set()


@pytest.mark.parametrize(
    "answer",
    [b"<html>Sign in</html>", encoded(DISC)[:900], encoded(disc((200, 50))[0]), None],
    ids=["a sign-in page", "half an image", "a placeholder of another size", "not found"],
)
def test_only_a_good_image_replaces_a_cached_one(rechecking, media, answer):
    url = media.add("a.png", encoded(DISC))
    rechecking.results(click(url))
    media.add("a.png", answer)

    # Checks run one at a time, so by the fifth request some have ended on the bad answer.
    while media.count("a.png") < 5:
        assert mask_iou(pixels(rechecking.results(click(url))), TRUTH) > 0.95


def test_a_replaced_image_is_noticed(rechecking, media):
    url, (redrawn, truth) = media.add("a.png", encoded(DISC)), disc(radius_px=120)
    rechecking.results(click(url))
    media.add("a.png", encoded(redrawn))

    wait_for(lambda: mask_iou(pixels(rechecking.results(click(url))), truth) > 0.95)


def test_a_replaced_image_of_another_size_is_noticed_at_once(backend, media):
    url, (resized, truth) = media.add("resized.png", encoded(DISC)), disc((500, 500))
    backend.results(click(url))
    media.add("resized.png", encoded(resized))

    assert mask_iou(pixels(backend.results(request(url, [point(50, 50, (500, 500))]))), truth) > 0.95
