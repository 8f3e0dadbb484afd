"""Which frames are tracked when. These clips are too long for SAM 2 on a CPU, so a stand-in reads their numbers."""

from functools import partial
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from backend.jobs.requests import Search
from backend.label_studio.config.targets import Query, Target
from backend.worker.detection import find
from backend.worker.video.discovery import discover
from backend.worker.video.following import Follower
from backend.worker.video.tracklets import GONE_AFTER_S, Tracklet
from model_adapters.interfaces import Box, Detection, Logits
from tests.support.pictures import clip, number_on, numbered, video

COUNT, RATE = 200, 2
BOX = Box(0.25, 0.25, 0.5, 0.5)
CLIP = clip([numbered(number) for number in range(1, COUNT + 1)], rate=RATE)


class StandIn:
    """Its embedding is the frame's number, and its one object never moves."""

    default_threshold = 0.5

    def __init__(self, in_view=range(1, COUNT + 1)):
        self.in_view, self.embedded, self.searched = in_view, [], 0

    def embed(self, image):
        self.embedded.append(number_on(image))
        return self.embedded[-1]

    def start(self, number, _box):
        return [number]

    def step(self, number, seen):
        seen.append(number)
        grid = np.full((256, 256), -9, np.float32)
        grid[64:128, 64:128] = 9
        return Logits(grid, 1) if number in self.in_view else None

    def save(self, number, file):
        file.write(bytes([number]))

    def restore(self, file):
        return file.read()[0]

    def detect(self, image, _phrases, _threshold):
        self.searched += 1
        return [Detection(BOX, 0, 0.9)] if number_on(image) in self.in_view else []


def follower(model, stride=1):
    return Follower(model, video(CLIP), RATE, stride, None, lambda _: None)


def finder(model, queries):
    return partial(find, model.detect, model.default_threshold, Search(tuple(queries)))


def both_ways(start, drawn_at=0):
    return {Tracklet(start, BOX, 1, drawn_at): COUNT, Tracklet(start, BOX, -1, drawn_at): 1}


def trigger(model, ends, steps=None):
    list(islice(follower(model).follow(ends), steps))


@given(st.lists(st.integers(1, 40), min_size=1, max_size=3), st.integers(1, 4), st.integers(0, 2))
def test_every_tracklet_gets_its_frames_in_order_and_each_is_embedded_once(starts, stride, ages):
    model, ends = StandIn(), {}
    for index, start in enumerate(starts):
        ends |= {Tracklet(start, BOX, 1, min(index, ages)): 40, Tracklet(start, BOX, -1, min(index, ages)): 1}

    list(follower(model, stride).follow(ends))

    for tracklet, end in ends.items():
        between = range(tracklet.start, end, tracklet.direction)
        wanted = {tracklet.start, end, *(number for number in between if (number - 1) % stride == 0)}
        assert list(tracklet.boxes) == sorted(wanted, reverse=tracklet.direction < 0)
        assert tracklet.state is None
    assert sorted(model.embedded) == sorted({number for tracklet in ends for number in tracklet.boxes})


def test_short_triggers_extend_a_track_both_ways_and_redo_nothing():
    model, ends = StandIn(), both_ways(100)
    for _ in range(4):
        trigger(model, ends, 20)
    assert min(len(tracklet.boxes) for tracklet in ends) >= 20
    assert len(model.embedded) <= len(set(model.embedded)) + 1  # Both ways start on the annotator's frame.


def test_a_new_box_goes_before_older_ones_but_does_not_starve_them():
    model, old, new = StandIn(), Tracklet(1, BOX, 1), Tracklet(120, BOX, 1, drawn_at=1)
    trigger(model, {old: COUNT}, 30)

    for steps in (1, 20):  # Setting a label again takes two clicks, and each is a trigger.
        trigger(model, {old: COUNT, new: COUNT}, steps)
    assert old.reached == 30
    assert new.reached == 140

    trigger(model, {old: COUNT, new: COUNT}, 40)
    assert old.reached > 30


def test_an_object_that_has_left_waits_for_the_others_and_is_still_found_again():
    model = StandIn(in_view=[1, *range(100, COUNT + 1)])
    gone, there = Tracklet(1, BOX, 1), Tracklet(100, BOX, 1)
    trigger(model, {gone: COUNT}, GONE_AFTER_S * RATE + 2)
    reached = gone.reached

    trigger(model, {gone: COUNT, there: COUNT}, 101)
    assert gone.reached == reached
    assert there.reached == COUNT

    trigger(model, {gone: COUNT, there: COUNT})
    assert [number for number, box in gone.boxes.items() if box] == model.in_view


def test_a_leg_whose_state_is_dropped_during_a_turn_starts_again():
    tracklet = Tracklet(1, BOX, 1)
    steps = follower(StandIn()).follow({tracklet: 30})
    list(islice(steps, 5))
    tracklet.state = None
    list(islice(steps, 29))
    assert tracklet.state == list(range(1, 30))


def discovered(model):
    """Each track's keyframes, and the most detections that one step took."""
    steps, most = discover(follower(model), finder(model, [Query("thing", Target("rectangle", "box", "video"))])), 0
    while True:
        before = model.searched
        try:
            next(steps)
        except StopIteration as end:
            tracks = [[(one["frame"], one["enabled"]) for one in result["value"]["sequence"]] for result in end.value]
            return tracks, max(most, model.searched - before)
        most = max(most, model.searched - before)


@pytest.mark.parametrize(
    ("in_view", "tracks"),
    [
        ([], []),
        (range(50, 61), [[(50, True), (60, False)]]),
        ([*range(1, 11), *range(16, 21)], [[(1, True), (10, False), (16, True), (20, False)]]),
        ([*range(1, 11), *range(90, 96)], [[(1, True), (10, False)], [(90, True), (95, False)]]),
    ],
    ids=["empty", "enters between samples", "briefly hidden", "long gone"],
)
def test_discovery_tracks_each_appearance_once_and_can_stop_after_any_detection(in_view, tracks):
    assert discovered(StandIn(in_view)) == (tracks, 1)
