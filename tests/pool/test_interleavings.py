"""Delivery under generated interleavings, with real claims in Redis and a model of Label Studio's side.

Each actor is a thread that stops before every step which another could observe. The test chooses who goes next.
"""

import threading
from contextlib import contextmanager
from copy import deepcopy
from itertools import count

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backend.errors import LabelStudioDownError
from backend.label_studio.protocol import Prediction, Task
from backend.pool.connection import connect
from backend.preannotation.claims import Claims
from backend.preannotation.delivery import Delivery, Snapshot
from backend.preannotation.stored_predictions import TaskState
from tests.support.processes import RedisServer

CURRENT, STALE, RELEASED, THEIRS = "samdino:a+b:new", "samdino:a+b:old", "samdino:a+b", "theirs"
TASK, CREATED_AT = 7, "2027-01-01T00:00:00Z"
PROJECT_IDS = count(1)


class Scheduler:
    """Time passes only while every actor sleeps, so Label Studio is never later than delivery allows for."""

    def __init__(self):
        self.now, self._stopped, self._gates, self._sleeping, self._errors = 0.0, threading.Semaphore(0), {}, set(), []

    def step(self):
        self._stopped.release()
        self._gates[threading.current_thread()].acquire()

    def sleep(self, _seconds):
        self._sleeping.add(threading.current_thread())
        self.step()

    def run(self, actors, choices):
        for actor in actors:
            thread = threading.Thread(target=self._act, args=(actor,), daemon=True)
            self._gates[thread] = threading.Semaphore(0)
            thread.start()
        choices = iter(choices)
        while self._gates:
            if not (awake := [thread for thread in self._gates if thread not in self._sleeping]):
                self.now, self._sleeping = self.now + 1, set()
                assert self.now < 100, "the actors wait for each other for ever"
                continue
            self._gates[awake[next(choices, 0) % len(awake)]].release()
            self._stopped.acquire()
        if self._errors:
            raise self._errors[0]

    def _act(self, actor):
        self._gates[threading.current_thread()].acquire()
        try:
            actor()
        except Exception as error:
            self._errors.append(error)
        del self._gates[threading.current_thread()]
        self._stopped.release()


class World:
    """One task in Label Studio, and the ways in which people and commands reach it."""

    def __init__(self, redis, versions, overlap=1, annotated_from=None):
        self.clock, self._ids, self._failures = Scheduler(), count(1), []
        self.predictions = {next(self._ids): version for version in versions}
        self.overlap, self.editors = overlap, {}
        self.annotations = [] if annotated_from is None else [{"parent_prediction": annotated_from}]
        world, project_id = self, next(PROJECT_IDS)

        class SteppedClaims(Claims):
            def now(self):
                return world.clock.now

            @contextmanager
            def claim(self, task_id, while_waiting):
                world.clock.step()
                with super().claim(task_id, while_waiting):
                    yield
                    world.clock.step()

        self.claims = SteppedClaims(redis, project_id)

    # What Label Studio's API offers to delivery.

    def state(self, _task_id):
        self.clock.step()
        fields = {"overlap": self.overlap, "is_labeled": len(self.annotations) >= self.overlap}
        return msgspec.convert(self._task() | fields | {"annotations": deepcopy(self.annotations)}, TaskState)

    def read(self, prediction_id):
        return Prediction([], 0, self.predictions[prediction_id])

    def add(self, _task_id, prediction):
        self.clock.step()
        failure = self._failures.pop() if self._failures else None
        if failure != "request lost":
            self.predictions[next(self._ids)] = prediction.model_version
        if failure:
            raise LabelStudioDownError

    def replace(self, prediction_id, prediction):
        self.clock.step()
        assert prediction_id in self.predictions
        self.predictions[prediction_id] = prediction.model_version

    def delete(self, prediction_id):
        self.clock.step()
        self.predictions.pop(prediction_id, None)

    # The actors.

    def label_stream(self, person, has_key=True):
        """It asks unless there is a current prediction, and then shows only what the reply holds."""
        self.clock.step()
        current = [number for number, version in self.predictions.items() if version == CURRENT]
        self.editors[person] = current[0] if current else self._ask(has_key)

    def data_manager(self, person, has_key=True):
        """It asks only if there is no prediction at all, and then shows the first that is stored."""
        self.clock.step()
        if not self.predictions:
            self._ask(has_key)
        self.editors[person] = next(iter(self.predictions), None)

    def bulk_run(self, failure=None):
        """`annotate`, Retrieve with an API key, and look-ahead all store in this way."""
        delivery = Delivery(self.claims, self, CURRENT, self.clock)
        snapshot = Snapshot(self.state(TASK), self.clock.now)
        self._failures += [failure] if failure else []
        while True:
            try:
                return delivery.store(TASK, Prediction([], 0, CURRENT), snapshot)
            except LabelStudioDownError:
                continue

    def retrieve_without_key(self):
        if CURRENT not in self.predictions.values():
            delivery = Delivery(self.claims, None, CURRENT, self.clock)
            if delivery.claim_for_batch_reply(TASK, 2):
                self._store_reply()

    def _ask(self, has_key):
        task = msgspec.convert(self._task() | {"data": {}, "overlap": self.overlap}, Task)
        self.clock.step()
        delivery = Delivery(self.claims, self if has_key else None, CURRENT, self.clock)
        return self._store_reply() if delivery.reply_to_opened(task, self._predict) else None

    def _predict(self):
        self.clock.step()
        return Prediction([], 0, CURRENT)

    def _store_reply(self):
        self.clock.step()
        self.predictions[number := next(self._ids)] = CURRENT
        return number

    def _task(self):
        predictions = [{"id": number, "model_version": version} for number, version in self.predictions.items()]
        return {"id": TASK, "created_at": CREATED_AT, "predictions": predictions}

    @property
    def ours(self):
        return [version for version in self.predictions.values() if version != THEIRS]


@pytest.fixture(scope="module")
def redis():
    with RedisServer() as server:
        yield connect(server.url)


choices = st.lists(st.integers(0, 5), min_size=20, max_size=60)
stored_before = st.lists(st.sampled_from([STALE, RELEASED, THEIRS]), max_size=3)
bulk_runs = st.lists(st.sampled_from([None, "request lost", "reply lost"]), max_size=3)
many = settings(max_examples=120)


def runs(world, failures):
    return [lambda failure=failure: world.bulk_run(failure) for failure in failures]


@many
@given(stored_before, bulk_runs, choices)
def test_one_annotator_beside_bulk_runs_sees_the_only_prediction(redis, versions, failures, order):
    world = World(redis, versions)

    world.clock.run([lambda: world.label_stream("ann"), *runs(world, failures)], order)

    assert world.ours == [CURRENT]
    assert world.predictions.get(world.editors["ann"]) == CURRENT
    assert list(world.predictions.values()).count(THEIRS) == versions.count(THEIRS)


@many
@given(bulk_runs, choices)
def test_a_task_that_is_asked_for_twice_gets_one_prediction(redis, failures, order):
    world = World(redis, [])

    world.clock.run([lambda: world.data_manager("ann")] * 2 + runs(world, failures), order)

    assert world.ours == [CURRENT]
    assert world.editors["ann"] in world.predictions


@many
@given(st.integers(2, 3), stored_before, bulk_runs, choices)
def test_annotators_who_share_a_task_each_see_a_prediction_that_stays(redis, people, versions, failures, order):
    world = World(redis, versions, overlap=people)
    annotators = [lambda person=person: world.label_stream(person) for person in range(people)]

    world.clock.run(annotators + runs(world, failures), order)

    assert [world.predictions.get(world.editors[person]) for person in range(people)] == [CURRENT] * people
    assert set(world.ours) == {CURRENT}


@given(choices)
def test_the_copies_of_a_shared_task_go_once_it_is_done(redis, order):
    world = World(redis, [], overlap=2)
    world.clock.run([lambda: world.label_stream("ann"), lambda: world.label_stream("bob")], order)
    world.annotations = [{}, {}]

    world.clock.run([lambda: Delivery(world.claims, world, CURRENT, world.clock).remove_extras(TASK)], [])

    assert world.ours == [CURRENT]


@many
@given(st.integers(1, 2), st.booleans(), bulk_runs, choices)
def test_the_prediction_that_an_annotation_came_from_is_renewed_and_never_deleted(
    redis, linked, opened, failures, order
):
    world = World(redis, [STALE, RELEASED], annotated_from=linked)
    retrieve_alone = [lambda: world.label_stream("lead")] if opened else []  # It looks just like an opened task.

    world.clock.run(retrieve_alone + runs(world, [None, *failures]), order)

    assert world.predictions == {linked: CURRENT}


@many
@given(st.integers(0, 2), st.integers(1, 2), choices)
def test_without_an_api_key_there_is_still_one_prediction(redis, opened, retrieves, order):
    world = World(redis, [])
    openers = [lambda: world.data_manager("ann", has_key=False)] * opened

    world.clock.run(openers + [world.retrieve_without_key] * retrieves, order)

    assert world.ours == [CURRENT]


@given(choices)
def test_a_run_on_an_older_config_does_not_undo_a_newer_one(redis, order):
    world = World(redis, [RELEASED])
    older = Delivery(world.claims, world, STALE, world.clock)
    world.clock.now += 1

    world.clock.run([lambda: older.store(TASK, Prediction([], 0, STALE)), world.bulk_run], order)

    assert world.ours == [CURRENT]
