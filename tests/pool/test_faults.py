"""Things going wrong in a pool of real processes on a real Redis."""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from types import NoneType

import pytest
from rq import Callback

from backend.errors import SamdinoError, UnavailableError
from backend.jobs.requests import Embed
from backend.media.location import locate
from backend.pool.connection import server_time
from backend.pool.messages import Envelope, Lane, Request, Urgency
from backend.pool.rq_queue import queue_of
from model_adapters.geometry.masks import mask_iou
from tests.support.bodies import config, pixels, point, request
from tests.support.hooks.stand_in_models import CRASH, HANG, OUT_OF_MEMORY
from tests.support.media_server import dripping
from tests.support.pictures import disc
from tests.support.processes import RedisServer, wait_for
from tests.support.stand_ins import StandInBackend

_, TRUTH = disc()
BOXES = config("RectangleLabels")
OPTIONS = ("--workers", "interactive,interactive", "--hang-timeout", "3", "--download-timeout", "2", "--cache-mb", "40")


def click(url):
    return request(url, [point(50, 50)])


def is_whole(up):
    try:
        return len(up.workers("interactive")) == 2 and up.workers("batch") and up.workers("video")
    except UnavailableError:
        return False


def worker_ids(up):
    return {worker.id for worker in up.pool.workers()}


@pytest.fixture(scope="module")
def running():
    with RedisServer() as redis, StandInBackend(*OPTIONS, REDIS_URL=redis.url) as up:
        up.redis_server = redis
        yield up


@pytest.fixture
def up(running):
    wait_for(lambda: is_whole(running))
    return running


@pytest.fixture
def alone():
    """For tests that kill workers again and again, which makes their restarts slower and slower."""
    with StandInBackend(*OPTIONS) as up:
        yield up


def test_an_images_clicks_reach_the_worker_that_holds_it(up, media):
    for _ in range(7):
        _, url = up.new_image(media)
        for _ in range(3):
            up.results(click(url))

    assert len(media.requests) == 7


def test_embeddings_beyond_the_budget_are_evicted(up, media):
    urls = [up.new_image(media)[1] for _ in range(7)]
    for url in urls * 2:
        up.results(click(url))

    assert len(media.requests) >= 2 * len(urls) - 4  # 40 MB hold two embeddings in each worker.


def test_a_worker_refuses_a_kind_of_job_that_it_does_not_know(up):
    class Unknown(Request[None], frozen=True):
        lane, reply_type, affinity = Lane.INTERACTIVE, NoneType, ""

    with pytest.raises(SamdinoError, match="has no job 'Unknown'"):
        up.pool.run(Unknown(), Urgency.NOW, 10)


def test_redis_cannot_make_a_worker_run_a_function_or_a_callback(up, media, tmp_path):
    before, redis, (mark, url) = worker_ids(up), up.pool.redis, up.new_image(media)
    queue = queue_of(redis, up.workers("interactive")[0].id)

    queue.enqueue("os.makedirs", str(tmp_path / "ran"), ttl=5)
    embed = Envelope(Embed(locate(url, 1, 1)), Urgency.NOW, server_time(redis), 10)
    job = queue.enqueue("Embed", embed, on_success=Callback("os.abort"), ttl=10)
    up.wait_for_call("embed", mark)
    wait_for(lambda: not redis.exists(job.key))

    assert not (tmp_path / "ran").exists()
    assert worker_ids(up) == before


def test_running_out_of_gpu_memory_fails_that_job_alone(up, media):
    before = worker_ids(up)

    assert "ran out of memory" in up.post(click(up.new_image(media, OUT_OF_MEMORY)[1])).json()["error"]
    assert mask_iou(pixels(up.results(click(up.new_image(media)[1]))), TRUTH) > 0.95
    assert worker_ids(up) == before


def test_an_endless_download_times_out(up, media):
    assert "did not arrive within 2 s" in up.post(click(media.add("a.png", dripping(b"HTTP/1.0 200 OK\r\n\r\n")))).text


def test_a_worker_killed_mid_click_is_stood_in_for_and_restarted(up, media):
    mark, url = up.new_image(media)
    with ThreadPoolExecutor() as threads:
        with up.holding("embed", mark):
            answer = threads.submit(up.results, click(url))
            os.kill(int(up.wait_for_call("embed", mark).pid), signal.SIGKILL)
        assert mask_iou(pixels(answer.result()), TRUTH) > 0.95

    assert len({call.pid for call in up.calls("embed", mark)}) == 2
    up.wait_for_log("ended with status -9. Restarting it in")
    wait_for(lambda: is_whole(up))


def test_a_file_that_kills_workers_is_refused_and_those_held_beside_it_are_not(alone, media):
    (_, poison), (mark, innocent) = alone.new_image(media, CRASH), alone.new_image(media)
    with ThreadPoolExecutor() as threads:
        for death in (1, 2):
            wait_for(lambda: is_whole(alone))
            with alone.holding("detect", CRASH):
                killing = threads.submit(alone.post, request([poison] * 2, label_config=BOXES))
                wait_for(lambda death=death: len(alone.calls("detect", CRASH)) == death)
                beside = threads.submit(alone.post, request([innocent] * 2, label_config=BOXES))
                wait_for(lambda death=death: media.count(innocent.rpartition("/")[2]) >= death)
                alone.wait_for_heartbeat("batch")
            assert killing.result().status_code == 503
            assert beside.result().status_code == 503
    wait_for(lambda: is_whole(alone))

    assert "Two workers died on this file" in alone.post(click(poison)).json()["error"]
    assert alone.results(request(innocent, label_config=BOXES))
    assert len(alone.calls("detect", mark)) == 1


def test_a_hung_job_ends_its_worker(alone, media):
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(alone.post, click(alone.new_image(media, HANG)[1]))
        hung = int(alone.wait_for_call("embed", HANG).pid)
        assert alone.http.post("/setup", json={}).status_code == 200

        wait_for(lambda: hung not in [process.pid for process in alone.family()], 30)
        assert answer.result().status_code == 503
    assert "no progress for 3 s" in alone.log


def test_a_worker_that_gets_no_processor_time_is_not_taken_for_hung_or_dead(up, media):
    (mark, url), before = up.new_image(media), worker_ids(up)
    with ThreadPoolExecutor() as threads:
        with up.holding("detect", mark):
            answer = threads.submit(up.results, request(url, label_config=BOXES))
            starved = int(up.wait_for_call("detect", mark).pid)
            os.kill(starved, signal.SIGSTOP)
            up.wait_for_heartbeat("video", count=16)  # Four seconds, which is more than --hang-timeout.
            os.kill(starved, signal.SIGCONT)
            up.wait_for_heartbeat("batch")
        assert answer.result()

    assert worker_ids(up) == before


@pytest.mark.skipif(not hasattr(os, "sched_getscheduler"), reason="only Linux has priorities for threads")
def test_no_thread_of_a_worker_runs_at_a_lower_priority(up, media):
    up.results(request(up.new_image(media)[1]))
    threads = [thread.id for process in up.family() if "worker" in process.cmdline() for thread in process.threads()]
    long_lived = [thread for thread in threads if os.path.exists(f"/proc/{thread}")]  # noqa: PTH110

    assert {os.sched_getscheduler(thread) for thread in long_lived} == {os.sched_getscheduler(0)}
    assert {os.getpriority(os.PRIO_PROCESS, thread) for thread in long_lived} == {os.getpriority(os.PRIO_PROCESS, 0)}


def test_everything_recovers_from_a_redis_restart_with_no_worker_lost(up, media):
    (mark, url), before = up.new_image(media), worker_ids(up)
    with ThreadPoolExecutor() as threads, up.holding("embed", mark):
        caught = threads.submit(up.post, click(url))
        up.wait_for_call("embed", mark)
        with up.redis_server.down():
            assert caught.result().status_code == 503
    wait_for(lambda: worker_ids(up) == before, 10)

    assert mask_iou(pixels(up.results(click(url))), TRUTH) > 0.95
    assert up.results(request(url, label_config=BOXES))


def test_every_key_of_a_killed_worker_expires(alone, media):
    (mark, url), redis = alone.new_image(media), alone.pool.redis
    with alone.holding("embed", mark):
        alone.pool.send(Embed(locate(url, 1, 1)), Urgency.SOON, 60)
        os.kill(int(alone.wait_for_call("embed", mark).pid), signal.SIGKILL)
    alone.results(click(url))

    assert [key for key in redis.keys() if redis.ttl(key) == -1] == []  # noqa: SIM118
    assert redis.keys("rq:w*") + redis.keys("rq:execution*") == []


def test_a_worker_started_by_hand_joins_and_leaves(up):
    with up.start("worker", "--lane", "video") as worker:
        wait_for(lambda: len(up.workers("video")) == 2)
        worker.stop()

        assert worker.popen.returncode == 0
        assert len(up.workers("video")) == 1


def test_a_bulk_run_uses_every_batch_worker(up, media):
    mark, _ = up.new_image(media)
    with up.start("worker", "--lane", "batch", "--threads", "1"), ThreadPoolExecutor() as threads:
        wait_for(lambda: len(up.workers("batch")) == 2)
        with up.holding("detect", mark):
            run = threads.submit(up.post, request([up.new_image(media, mark)[1] for _ in range(2)], label_config=BOXES))
            wait_for(lambda: len({call.pid for call in up.calls("detect", mark)}) == 2)
        assert all(run.result().json()["results"])


def test_restarts_back_off(up):
    def video_worker():
        return next((process for process in up.family() if "video" in process.cmdline()), None)

    for count in range(1, 4):
        wait_for(video_worker).kill()
        wait_for(lambda count=count: len(re.findall("video-1 ended", up.log)) == count)

    assert re.findall(r"video-1 ended .* in ([\d.]+) s", up.log) == ["0.5", "1", "2"]
