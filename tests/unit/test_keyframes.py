"""Thinning, and whose keyframe is whose."""

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from backend.label_studio.config.parsing import Source
from backend.label_studio.editor.keyframes import DETECTED, THINNING_IOU, Keyframe, Track, frame_rate, read_tracks, thin
from backend.label_studio.protocol import Entry
from backend.worker.video.prompted import PromptedTrack, to_answer
from backend.worker.video.tracklets import Tracklet
from model_adapters.geometry.boxes import ious, stack
from model_adapters.interfaces import Box
from tests.support.pictures import shown_box

BOX = Box(0.1, 0.1, 0.3, 0.3)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("", 24), ("29.97", 29.97), ("$fps", 50), ("$none", 24), ("0.04", 25), ("29,97", 24), ("0", 24)],
)
def test_the_frame_rate_is_read_as_the_editor_reads_it(text, expected):
    assert frame_rate(Source("v", "video", "$v", False, text), {"fps": 50}) == expected


@given(st.integers(0, 10_000))
def test_interpolation_stays_near_the_tracked_boxes_and_hidden_frames_stay_hidden(seed):
    random = np.random.default_rng(seed)
    corners = 0.3 + random.normal(0, 0.01, (80, 2)).cumsum(0)
    hidden = random.random(80) < 0.08
    boxes = {
        frame: None if hidden[frame - 1] else Box(*corner.tolist(), *(corner + 0.2).tolist())
        for frame, corner in enumerate(corners, 1)
    }

    sequence = msgspec.to_builtins(thin(boxes, "origin"))

    for frame, box in boxes.items():
        shown = shown_box(sequence, frame)
        assert shown is None if box is None else ious(stack([box])[0] * 100, shown) > THINNING_IOU - 0.001


def test_steady_motion_needs_two_keyframes():
    keyframes = thin({frame: Box(frame / 200, 0.1, frame / 200 + 0.2, 0.3) for frame in range(1, 101)}, "origin")
    assert [(one.frame, one.enabled) for one in keyframes] == [(1, True), (100, False)]


def test_a_keyframe_becomes_the_annotators_when_they_change_it():
    ours = Keyframe.from_tracker(5, BOX, True, "origin")
    assert msgspec.json.decode(msgspec.json.encode(ours), type=Keyframe).origin == "origin"
    assert [
        replace(ours, **change).origin for change in ({"x": 11.0}, {"frame": 4}, {"enabled": False}, {"rotation": 3.0})
    ] == [None] * 4


def tracklet_for(prompt, direction):
    return Tracklet(prompt.frame, prompt.box((100, 100)), direction)


def prompted(sequence, count=30):
    return PromptedTrack(Track("id", "box", "video", ["a"], sequence), count, tracklet_for)


def followed(sequence, steps=99, count=30):
    """The track after every tracklet has taken up to this many steps, with a box that never moves."""
    track = prompted(sequence, count)
    for tracklet, end in track.ends.items():
        for _ in range(steps):
            if number := tracklet.next_frame(end, 1):
                tracklet.boxes[number] = tracklet.box
    return track.so_far().sequence


def outline(sequence):
    return [(one.frame, one.enabled, "ours" if one.origin else "theirs") for one in sequence]


def test_a_track_goes_both_ways_and_keeps_the_annotators_keyframes():
    theirs = [Keyframe(10, 1.23456789, 2, 30, 30), Keyframe(20, 50, 2, 30, 30)]
    sequence = followed(theirs)
    assert outline(sequence) == [
        (1, True, "ours"),
        (10, True, "theirs"),
        (19, True, "ours"),
        (20, True, "theirs"),
        (30, False, "ours"),
    ]
    assert [replace(one, followed=msgspec.UNSET) for one in sequence if not one.origin] == theirs


def test_an_unfinished_track_ends_where_tracking_has_got_to():
    assert outline(followed([Keyframe(10, 1, 2, 30, 30)], steps=4)) == [
        (7, True, "ours"),
        (10, True, "theirs"),
        (13, False, "ours"),
    ]


def test_the_annotator_can_end_a_track():
    assert outline(followed([Keyframe(1, 1, 2, 30, 30), Keyframe(8, 1, 2, 30, 30, enabled=False)]))[-1] == (
        8,
        False,
        "theirs",
    )


def test_correcting_the_last_tracked_box_goes_on_from_there():
    *earlier, last = followed([Keyframe(1, 1, 2, 30, 30)], steps=5)
    assert outline(followed([*earlier, replace(last, x=9.0)]))[-2:] == [(5, True, "theirs"), (30, False, "ours")]


def test_a_worker_that_has_lost_its_progress_does_not_shorten_a_track():
    longer = followed([Keyframe(10, 1, 2, 30, 30)], steps=8)
    again = followed(longer, steps=3)
    assert again[0] == longer[0]
    assert again[-1] == longer[-1]
    assert all(one.enabled for one in again[:-1])


def test_a_correction_replaces_the_old_track_only_as_far_as_it_has_been_followed():
    first, *rest = followed([Keyframe(1, 1, 2, 30, 30)])
    moved = [replace(first, x=50.0), *rest]
    assert [(one.frame, one.x) for one in followed(moved, steps=3)] == [(1, 50), (3, 50), (30, 1)]
    assert [(one.frame, one.x) for one in followed(moved)] == [(1, 50), (30, 50)]


def test_keyframes_that_the_annotator_deleted_from_a_finished_track_stay_deleted():
    _, *rest = followed([Keyframe(10, 1, 2, 30, 30)])
    assert followed(rest) == rest


def wavering(frames):
    """A finished track from frame 1, with keyframes of ours on these frames. A negative one is switched off."""
    first = followed([Keyframe(1, 1, 2, 30, 30)])[0]
    return [first, *(Keyframe.from_tracker(abs(frame), BOX, frame > 0, first.fingerprint) for frame in frames)]


def test_switching_a_keyframe_off_cuts_the_track_until_the_annotators_next():
    first, ten, *rest = wavering([10, 15, 20, -30])
    cut = [first, replace(ten, enabled=False), *rest]

    assert outline(followed(cut)) == [(1, True, "theirs"), (10, False, "theirs")]
    assert outline(followed([*cut, Keyframe(18, 1, 2, 30, 30)]))[1:] == [
        (10, False, "theirs"),
        (18, True, "theirs"),
        (30, False, "ours"),
    ]


def test_a_trigger_for_another_track_neither_cuts_one_nor_sends_it_back():
    first, ten, last = wavering([10, -30])
    cut, finished = prompted([first, replace(ten, enabled=False), last]), prompted([first, ten, last])
    new = prompted([Keyframe(5, 1, 2, 30, 30)])

    assert to_answer([cut, finished, new], may_mix_labels=False) == [new]
    assert to_answer([cut, finished], may_mix_labels=False) == [cut]
    assert to_answer([prompted(cut.so_far().sequence), finished], may_mix_labels=False) == []


@pytest.mark.parametrize("ours", [[-10], [-10, 20, -30]], ids=["after the end", "in a gap"])
def test_a_keyframe_added_where_the_object_was_lost_is_followed_until_it_is_switched_off(ours):
    """The editor copies such a keyframe from its neighbour, `enabled: false` included."""
    sequence = wavering(ours)
    sequence = followed([*sequence, replace(sequence[1], frame=14, x=50.0)])
    assert outline(sequence)[1:] == [(10, False, "ours"), (14, True, "theirs"), (30, False, "ours")]

    sequence[2] = replace(sequence[2], enabled=False)
    assert outline(followed(sequence))[1:] == [(10, False, "ours"), (14, False, "theirs")]


@pytest.mark.parametrize("steps", [25, 99], ids=["unfinished", "finished"])
def test_a_correction_neither_redoes_nor_changes_what_came_before(steps):
    first, last = followed([Keyframe(1, 1, 2, 30, 30)], steps)
    corrected = [first, replace(last, frame=20, x=50.0, enabled=True), last]

    assert [tracklet.start for tracklet in prompted(corrected).ends] == [20]
    assert outline(followed(corrected)) == [(1, True, "theirs"), (20, True, "theirs"), (30, False, "ours")]


def test_deleting_a_correction_tracks_its_stretch_from_the_keyframe_before():
    first, last = followed([Keyframe(1, 1, 2, 30, 30)])
    first, _, last = followed([first, replace(last, frame=20, x=50.0, enabled=True), last])
    assert [(one.frame, one.x) for one in followed([first, last])] == [(1, 1), (30, 1)]


def test_correcting_a_pre_annotated_track_leaves_what_came_before():
    detected = [Keyframe.from_tracker(frame, BOX, frame < 30, DETECTED) for frame in (5, 20, 30)]
    sequence = followed([detected[0], replace(detected[1], x=50.0), detected[2]])
    assert sequence[0] == detected[0]
    assert [(one.frame, one.x) for one in sequence[1:]] == [(20, 50), (30, 50)]


def test_a_tracks_attributes_and_notes_are_sent_back_with_it():
    names = {"id": "t", "to_name": "v"}
    box = names | {
        "from_name": "box",
        "type": "videorectangle",
        "meta": {"text": ["a note"]},
        "value": {"sequence": [{"frame": 1, "x": 1, "y": 1, "width": 5, "height": 5}]},
    }
    choice = names | {"from_name": "state", "type": "choices", "value": {"choices": ["parked"]}}
    (track,) = read_tracks(
        msgspec.convert([box, choice, choice | {"id": "other"}], list[Entry]), Source("v", "video", "$v", False, "")
    )
    results = track.results(10, 1)
    assert results[0]["meta"] == box["meta"]
    assert results[1:] == [choice]
