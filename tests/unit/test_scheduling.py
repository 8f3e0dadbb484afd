"""Routing between workers, and the order of work inside one."""

import gc
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest
from PIL import Image

from backend.errors import AbandonedError, UnavailableError, presentable
from backend.pool.messages import Lane, Urgency
from backend.pool.presence import HEARTBEAT_S, Presence, pool_models, ready_in, slot_for
from backend.threads import in_background
from backend.worker.runtime import cpu_sharing
from backend.worker.runtime.cpu_sharing import CpuSharing
from backend.worker.runtime.job import Job, Resources
from backend.worker.runtime.model_thread import ModelThread, Work
from backend.worker.runtime.watchdog import Watchdog
from model_adapters.names import ModelName, ModelPair
from tests.support.processes import wait_for


def test_losing_a_slot_moves_only_its_own_images():
    before = {key: slot_for(key, "abc") for key in map(str, range(300))}
    assert {key for key in before if slot_for(key, "ab") != before[key]} == {
        key for key in before if before[key] == "c"
    }
    assert min(list(before.values()).count(slot) for slot in "abc") > 70


def test_the_pools_models_are_those_of_most_batch_workers():
    rare, usual = (ModelPair(ModelName.of(name), ModelName.of("sam")) for name in "xy")
    workers = [Presence("a", "a", Lane.BATCH, 1, "ready", own_models=models) for models in (rare, usual, usual)]

    assert pool_models(workers) == usual


@pytest.mark.parametrize(
    ("state", "problem", "expected"),
    [("loading", "", "still loading"), ("failed", "No disk.", "No disk."), ("stopping", "", "No batch worker")],
)
def test_a_lane_that_cannot_serve_says_why(state, problem, expected):
    with pytest.raises(UnavailableError, match=expected):
        ready_in(Lane.BATCH, [Presence("a", "a", Lane.BATCH, 1, state, problem)])


def test_urgent_work_runs_inside_a_pause_and_other_work_waits():
    models, events, started, queued = ModelThread(Watchdog(60)), [], threading.Event(), threading.Event()

    def long_work():
        started.set()
        queued.wait()
        models.pause()
        events.append("long work ends")

    models.submit(Work(long_work, lambda: Urgency.AHEAD))
    started.wait()
    urgencies = {"bulk": Urgency.BULK, "equal": Urgency.AHEAD, "promoted": Urgency.BULK, "click": Urgency.INSTANT}
    futures = [
        models.submit(Work(lambda name=name: events.append(name), lambda name=name: urgencies[name]))
        for name in urgencies
    ]
    urgencies["promoted"] = Urgency.NOW
    queued.set()
    for future in futures:
        future.result(5)

    assert events == ["click", "promoted", "long work ends", "equal", "bulk"]


def test_work_inside_a_pause_makes_way_when_the_paused_work_becomes_more_urgent():
    models, events, outer_urgency = ModelThread(Watchdog(60)), [], [Urgency.AHEAD]

    def inner():
        events.append("inner starts")
        outer_urgency[0] = Urgency.NOW
        models.pause()
        events.append("inner ends")

    def outer():
        future = models.submit(Work(inner, lambda: Urgency.SOON))
        models.pause()
        events.append("outer ends")
        return future

    models.submit(Work(outer, lambda: outer_urgency[0])).result(5).result(5)

    assert events == ["inner starts", "outer ends", "inner starts", "inner ends"]


def test_failing_work_does_not_stop_the_thread():
    models = ModelThread(Watchdog(60))

    assert isinstance(models.submit(Work(lambda: 1 / 0, lambda: Urgency.NOW)).exception(5), ZeroDivisionError)
    assert models.submit(Work(lambda: 7, lambda: Urgency.NOW)).result(5) == 7


def test_decoded_images_are_limited_but_never_by_less_urgent_jobs():
    resources, entered = Resources(None, None, None), []

    def decode(job):
        with resources.image_slots.holding(job):
            entered.append(job.urgency)

    with ThreadPoolExecutor() as threads, ExitStack() as held:
        for _ in range(2):
            held.enter_context(resources.image_slots.holding(Job(resources, Urgency.AHEAD)))
        third = Job(resources, Urgency.AHEAD)
        waiting = threads.submit(decode, third)
        wait_for(waiting.running, every_s=0.001)
        decode(Job(resources, Urgency.NOW))
        third.cancel(AbandonedError())

        assert isinstance(waiting.exception(5), AbandonedError)
    assert entered == [Urgency.NOW]


@pytest.mark.parametrize(("heartbeats", "is_hung"), [(1, False), (round(10 / HEARTBEAT_S), True)])
def test_ten_seconds_without_progress_are_a_hang_only_if_the_process_ran_in_them(monkeypatch, heartbeats, is_hung):
    monkeypatch.setattr("backend.worker.runtime.watchdog.time", SimpleNamespace(monotonic=lambda: 0))
    watchdog = Watchdog(5)
    watchdog.expect("work")

    verdicts = [watchdog.finds_a_hang(10 * (beat + 1) / heartbeats) for beat in range(heartbeats)]

    assert verdicts[-1] == is_hung


@contextmanager
def another_worker(path, lane, urgency):
    """A process that has work of this urgency, until it is killed at the end of the block."""
    code = (
        "import sys; from backend.worker.runtime.cpu_sharing import *; "
        f"CpuSharing(sys.argv[1], Lane.{lane.name}).must_wait(Urgency.{urgency.name}); print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", code, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield
        process.kill()


def test_a_worker_leaves_the_cores_only_to_more_urgent_work_of_a_living_worker(tmp_path):
    def must_wait(lane, urgency):
        return CpuSharing(tmp_path / "cores", lane).must_wait(urgency)

    with another_worker(tmp_path / "cores", Lane.BATCH, Urgency.NOW):
        assert must_wait(Lane.BATCH, Urgency.BULK)
        assert must_wait(Lane.INTERACTIVE, Urgency.SOON)
        assert must_wait(Lane.VIDEO, Urgency.NOW)
        assert not must_wait(Lane.BATCH, Urgency.NOW)
        assert not must_wait(Lane.INTERACTIVE, Urgency.INSTANT)
    assert not must_wait(Lane.BATCH, Urgency.BULK)


@pytest.mark.parametrize(("urgency", "share"), [(Urgency.NOW, 0.5), (Urgency.BULK, 0.09)])
def test_work_keeps_moving_under_endless_clicks(tmp_path, monkeypatch, urgency, share):
    moments, sharing = iter(range(1, 6001)), CpuSharing(tmp_path / "cores", Lane.BATCH)
    monkeypatch.setattr(cpu_sharing, "time", SimpleNamespace(monotonic=lambda: next(moments) / 100))
    with another_worker(tmp_path / "cores", Lane.INTERACTIVE, Urgency.INSTANT):
        ran = [not sharing.must_wait(urgency) for _ in range(6000)]

    assert sum(ran) / len(ran) == pytest.approx(share, abs=0.02)


def test_a_strangers_error_message_is_not_passed_on():
    message = str(presentable(ValueError("https://host/a.jpg?signature=secret")))
    assert "ValueError" in message
    assert "secret" not in message


def test_a_decoder_that_hangs_is_found_by_the_watchdog():
    watchdog = Watchdog(0)
    job = Job(Resources(None, watchdog, None), Urgency.NOW)

    assert job.decode(lambda: watchdog.finds_a_hang(time.monotonic()))
    assert not watchdog.finds_a_hang(time.monotonic())


def test_work_that_is_dropped_lets_go_of_its_image_without_the_garbage_collector():
    resources, images = Resources(ModelThread(Watchdog(60)), None, None), weakref.WeakValueDictionary()
    job = Job(resources, Urgency.NOW)

    def handler():
        image = images["only"] = Image.new("RGB", (1, 1))

        def model():
            job.cancel(AbandonedError())
            resources.model_thread.pause()
            return image

        job.compute(model)

    gc.disable()
    try:
        assert isinstance(in_background(handler).exception(5), AbandonedError)
        wait_for(lambda: not images, 5, every_s=0.01)
    finally:
        gc.enable()


def test_lanes_with_equally_urgent_work_take_the_cores_in_turn(tmp_path):
    with another_worker(tmp_path / "cores", Lane.INTERACTIVE, Urgency.AHEAD):
        assert CpuSharing(tmp_path / "cores", Lane.BATCH).must_wait(Urgency.AHEAD)
