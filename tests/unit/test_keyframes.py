"""Frame numbers, thinning, and whose keyframe is whose."""

import tempfile
from fractions import Fraction

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from backend.errors import MediaError
from backend.jobs.video.following import Leg
from backend.jobs.video.prompted import PromptedTrack
from backend.label_studio.config import Source
from backend.label_studio.keyframes import DETECTED, THINNING_IOU, Keyframe, Track, frame_rate, read_tracks, thin
from backend.label_studio.protocol import Entry
from backend.label_studio.video_frames import Video
from model_adapters.boxes import ious, stack
from model_adapters.interfaces import Box
from tests.support.pictures import clip, number_on, numbered, shown_box

BOX = Box(0.1, 0.1, 0.3, 0.3)


def video(data):
    file = tempfile.TemporaryFile()  # noqa: SIM115
    file.write(data)
    file.flush()
    return Video(file, "clip")


def numbers(frames):
    return [number_on(frame.image()) for frame in frames]


@pytest.mark.parametrize("kind", ["mp4", "webm"])
@pytest.mark.parametrize(("file_rate", "tag_rate"), [("30", 30), ("30000/1001", 29.97), ("30", 24), ("10", 24)])
def test_frames_are_mapped_by_time_in_both_directions(kind, file_rate, tag_rate):
    opened = video(clip([numbered(index) for index in range(60)], kind, file_rate))
    asked = range(1, opened.count(tag_rate) + 1)
    expected = [int(((number - 1) / tag_rate + 0.002) * Fraction(file_rate)) for number in asked]

    assert opened.count(tag_rate) == round(60 / Fraction(file_rate) * tag_rate)
    assert numbers(opened.frames(asked, tag_rate)) == expected
    assert numbers(opened.frames_backwards(reversed(asked), tag_rate)) == expected[::-1]


@pytest.mark.parametrize("kind", ["mp4", "webm"])
def test_a_variable_rate_and_long_jumps_keep_their_place(kind):
    times_s = np.cumsum([0] + [0.05, 0.35, 0.1] * 33).round(3).tolist()
    opened = video(clip([numbered(index) for index in range(100)], kind, 20, times_s))
    asked = [1, 2, 5, 6, 90, 160]
    assert numbers(opened.frames(asked, 10)) == [
        np.searchsorted(times_s, (number - 1) / 10 + 0.002) - 1 for number in asked
    ]


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_rotation_metadata_is_applied(degrees):
    opened = video(clip([numbered(index).rotate(-degrees, expand=True) for index in range(5, 9)], rotation=degrees))
    assert (opened.size_wh, numbers(opened.frames([1, 4], 10))) == ((256, 128), [5, 8])


@pytest.mark.parametrize("kind", ["mp4", "webm"])
def test_a_cut_or_foreign_file_is_a_clear_error(kind):
    data = clip([numbered(index) for index in range(60)], kind)
    for bad in (data[: len(data) // 2], b"<html>", b"", b"#EXTM3U\n#EXTINF:1,\nother.ts\n"):
        with pytest.raises(MediaError, match=r"clip is .*cut short"):
            video(bad)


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


def followed(sequence, steps=99, count=30):
    """The track after every leg has taken up to this many steps, with a box that never moves."""
    track = PromptedTrack(Track("id", "box", "video", ["a"], sequence), count, (100, 100), Leg)
    for leg, end in track.ends.items():
        for _ in range(steps):
            if number := leg.next_frame(end, 1):
                leg.boxes[number] = leg.box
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
    assert (again[0], again[-1]) == (longer[0], longer[-1])
    assert all(one.enabled for one in again[:-1])


def test_a_correction_replaces_the_old_track_only_as_far_as_it_has_been_followed():
    first, *rest = followed([Keyframe(1, 1, 2, 30, 30)])
    moved = [replace(first, x=50.0), *rest]
    assert [(one.frame, one.x) for one in followed(moved, steps=3)] == [(1, 50), (3, 50), (30, 1)]
    assert [(one.frame, one.x) for one in followed(moved)] == [(1, 50), (30, 50)]


def test_keyframes_that_the_annotator_deleted_from_a_finished_track_stay_deleted():
    _, *rest = followed([Keyframe(10, 1, 2, 30, 30)])
    assert followed(rest) == rest


def test_correcting_a_pre_annotated_track_leaves_what_came_before():
    detected = [Keyframe.from_tracker(frame, BOX, frame < 30, DETECTED) for frame in (5, 20, 30)]
    sequence = followed([detected[0], replace(detected[1], x=50.0), detected[2]])
    assert (sequence[0], [(one.frame, one.x) for one in sequence[1:]]) == (detected[0], [(20, 50), (30, 50)])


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
    assert (results[0]["meta"], results[1:]) == (box["meta"], [choice])
