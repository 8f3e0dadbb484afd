"""Things going wrong in a real pool: two interactive workers on real weights, and a real Redis."""

import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from rq import Callback, Queue

from backend.errors import SamdinoError, UnavailableError
from backend.pool.client import Call
from backend.pool.messages import JsonSerializer, Lane, Order, Urgency, queue_name
from model_adapters.geometry.masks import mask_iou
from tests.support.bodies import config, pixels, point, request
from tests.support.hooks import faults
from tests.support.media_server import dripping
from tests.support.pictures import data_uri, disc, encoded
from tests.support.processes import ROOT, Backend, RedisServer, wait_for

IMAGE, TRUTH = disc()


def click(image=IMAGE):
    return request(image if isinstance(image, str) else data_uri(image), [point(50, 50)])


def is_whole(up):
    try:
        return len(up.workers("interactive")) == 2 and up.workers("batch")
    except UnavailableError:
        return False


@pytest.fixture(scope="module")
def running():
    options = [
        "--workers",
        "interactive,interactive",
        "--threads",
        "2",
        "--hang-timeout",
        "6",
        "--download-timeout",
        "4",
        "--cache-mb",
        "40",
    ]
    with (
        RedisServer() as redis,
        Backend(*options, REDIS_URL=redis.url, PYTHONPATH=ROOT / "tests/support/hooks", INJECT_FAULTS=1) as up,
    ):
        up.redis_server = redis
        yield up


@pytest.fixture
def up(running):
    wait_for(lambda: is_whole(running), 120)
    return running


def culprits(up, mark):
    return [int(pid) for pid in re.findall(rf"fault {re.escape(str(mark))} in process (\d+)", up.log)]


@pytest.mark.slow
def test_an_images_clicks_reach_the_worker_that_holds_it_until_the_budget_evicts_it(up, media):
    urls = [media.add(f"{shade}.png", encoded(disc(shade=shade)[0])) for shade in range(7)]
    for url in urls:
        for _ in range(3):
            up.results(click(url))
    assert len(media.requests) == len(urls)

    for url in urls:
        up.results(click(url))
    assert len(media.requests) >= 2 * len(urls) - 4  # 40 MB hold two embeddings in each worker.


def test_redis_cannot_make_a_worker_run_anything_outside_its_table(up, tmp_path):
    with pytest.raises(SamdinoError, match="has no job"):
        up.pool.run(Call("os.makedirs", str(tmp_path / "ran"), Lane.INTERACTIVE, Urgency.NOW), 10)
    queue = Queue(
        queue_name(Lane.INTERACTIVE, up.workers("interactive")[0].slot, Urgency.NOW),
        connection=up.pool.redis,
        serializer=JsonSerializer,
    )
    job = queue.enqueue("warm", Order({}, Urgency.NOW), on_success=Callback("os.abort"), result_ttl=5)

    assert job.latest_result(timeout=4).type.name == "SUCCESSFUL"
    assert not (tmp_path / "ran").exists()
    assert "ended with status" not in up.log


def test_no_job_is_parked_in_a_list_that_outlives_its_worker(up):
    up.results(click())
    commands = up.pool.redis.info("commandstats")
    assert ("cmdstat_blpop" in commands, "cmdstat_blmove" in commands) == (True, False)


def test_running_out_of_gpu_memory_fails_that_job_alone(up):
    before = {worker.start for worker in up.workers("interactive")}
    assert "ran out of memory" in up.post(click(faults.marked(IMAGE, faults.OUT_OF_MEMORY))).json()["error"]
    assert mask_iou(pixels(up.results(click())), TRUTH) > 0.95
    assert {worker.start for worker in up.workers("interactive")} == before


def test_endless_downloads_time_out_without_holding_up_other_clicks(up, media):
    up.results(click())
    with ThreadPoolExecutor(12) as threads:
        stuck = [
            threads.submit(up.post, click(media.add(f"{n}.png", dripping(b"HTTP/1.0 200 OK\r\n\r\n"))))
            for n in range(12)
        ]
        wait_for(lambda: len(media.requests) == 12)
        assert mask_iou(pixels(up.results(click())), TRUTH) > 0.95
        assert not any(future.done() for future in stuck)
    assert all("did not arrive within 4 s" in future.result().text for future in stuck)


def test_a_worker_killed_mid_click_is_stood_in_for_and_restarted(up):
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(up.results, click(faults.marked(IMAGE, faults.SLOW)))
        (victim,) = wait_for(lambda: culprits(up, faults.SLOW))
        os.kill(victim, signal.SIGKILL)
        assert mask_iou(pixels(answer.result()), TRUTH) > 0.95
    assert len(set(culprits(up, faults.SLOW))) == 2
    assert "ended with status -9. Restarting it in" in up.log
    wait_for(lambda: is_whole(up), 120)


@pytest.mark.slow
def test_an_image_that_kills_workers_is_tried_twice_and_then_refused(up):
    poison = click(faults.marked(IMAGE, faults.CRASH))
    assert up.post(poison).status_code == 503
    wait_for(lambda: is_whole(up), 120)

    for body in (poison, request(poison["tasks"][0]["data"]["image"], label_config=config("RectangleLabels"))):
        assert "Two workers died on this file" in up.post(body).json()["error"]
    assert len(culprits(up, faults.CRASH)) == 2


@pytest.mark.slow
def test_a_hung_job_ends_its_worker(up):
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(up.post, click(faults.marked(IMAGE, faults.HANG)))
        (hung,) = wait_for(lambda: culprits(up, faults.HANG))
        assert up.http.post("/setup", json={}).status_code == 200
        wait_for(lambda: hung not in [process.pid for process in up.family()], 20)
        assert answer.result().status_code == 503
    assert "no progress for 6 s" in up.log


def test_everything_recovers_from_a_redis_restart_with_no_worker_lost(up):
    before = {worker.start for worker in up.pool.workers()}
    with ThreadPoolExecutor() as threads:
        caught = threads.submit(up.post, click(disc(shade=40)[0]))
        time.sleep(0.3)
        up.redis_server.restart(down_s=3)
        assert caught.result().status_code == 503
    wait_for(lambda: up.http.get("/ready").status_code == 200, 10)

    assert mask_iou(pixels(up.results(click())), TRUTH) > 0.95
    assert up.post(request(data_uri(IMAGE), label_config=config("RectangleLabels"))).status_code == 200
    wait_for(lambda: {worker.start for worker in up.pool.workers()} == before, 10)


def test_a_worker_started_by_hand_joins_and_leaves(up):
    with up.start("worker", "--lane", "video") as worker:
        wait_for(lambda: len(up.workers("video")) == 2)
        worker.stop()
        assert (worker.popen.returncode, len(up.workers("video"))) == (0, 1)


def test_restarts_back_off(up):
    def video_worker():
        return next((process for process in up.family() if "video" in process.cmdline()), None)

    for count in range(1, 4):
        wait_for(video_worker).kill()
        wait_for(lambda count=count: len(re.findall("video-1 ended", up.log)) == count)
    assert re.findall(r"video-1 ended .* in ([\d.]+) s", up.log) == ["0.5", "1", "2"]
