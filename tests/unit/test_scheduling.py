"""Routing between workers, and the order of work inside one."""

import threading

import pytest

from backend.errors import UnavailableError, presentable
from backend.pool.messages import Lane, Urgency
from backend.pool.presence import Presence, ready_in, slot_for
from backend.worker.runtime.model_thread import ModelThread, Ticket
from backend.worker.runtime.watchdog import Watchdog


def test_losing_a_slot_moves_only_its_own_images():
    before = {key: slot_for(key, "abc") for key in map(str, range(300))}
    assert {key for key in before if slot_for(key, "ab") != before[key]} == {
        key for key in before if before[key] == "c"
    }
    assert min(list(before.values()).count(slot) for slot in "abc") > 70


def test_only_the_most_common_model_version_serves_the_batch_lane():
    workers = [
        Presence(slot, slot, Lane.BATCH, 1, "ready", version=version)
        for slot, version in zip("abc", "xyy", strict=True)
    ]
    assert [worker.slot for worker in ready_in(Lane.BATCH, workers)] == ["b", "c"]
    assert workers[0].group != workers[1].group == workers[2].group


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

    models.submit(long_work, Ticket(Urgency.AHEAD))
    started.wait()
    promoted = Ticket(Urgency.BULK)
    tickets = {
        "bulk": Ticket(Urgency.BULK),
        "equal": Ticket(Urgency.AHEAD),
        "promoted": promoted,
        "click": Ticket(Urgency.INSTANT),
    }
    futures = [models.submit(lambda name=name: events.append(name), ticket) for name, ticket in tickets.items()]
    promoted.urgency = Urgency.NOW
    queued.set()
    for future in futures:
        future.result(5)

    assert events == ["click", "promoted", "long work ends", "equal", "bulk"]


def test_failing_work_does_not_stop_the_thread():
    models = ModelThread(Watchdog(60))
    assert isinstance(models.submit(lambda: 1 / 0, Ticket(Urgency.NOW)).exception(5), ZeroDivisionError)
    assert models.submit(lambda: 7, Ticket(Urgency.NOW)).result(5) == 7


def test_a_strangers_error_message_is_not_passed_on():
    message = str(presentable(ValueError("https://host/a.jpg?signature=secret")))
    assert "ValueError" in message
    assert "secret" not in message
