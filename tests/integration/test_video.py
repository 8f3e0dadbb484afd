"""Tracking through the queue, on real weights. Clips are short, since a frame takes seconds on a CPU."""

import json

import pytest

from model_adapters.boxes import ious
from tests.support.bodies import recorded
from tests.support.pictures import clip, rolling, shown_box
from tests.support.processes import Backend

CONFIG = recorded("interactive-video-box-then-label")["label_config"].replace('frameRate="30"', 'frameRate="$fps"')


def track(name, label, frame, box):
    left, top, right, bottom = map(float, box)
    keyframe = {
        "frame": frame,
        "enabled": True,
        "rotation": 0,
        "x": left,
        "y": top,
        "width": right - left,
        "height": bottom - top,
    }
    return {
        "id": name,
        "from_name": "box",
        "to_name": "video",
        "type": "videorectangle",
        "value": {"labels": [label], "sequence": [keyframe]},
    }


def body(url, tracks):
    return {
        "tasks": [{"id": 1, "data": {"video": url, "fps": 10}}],
        "label_config": CONFIG,
        "params": {"context": tracks and {"result": tracks}},
    }


def is_kept(keyframe, result):
    return any(
        all(one[key] == value for key, value in keyframe.items() if key != "time")
        for one in result["value"]["sequence"]
    )


@pytest.fixture(scope="module")
def hasty():
    """Takes one step for each trigger."""
    with Backend("--video-deadline", "0.01") as up:
        yield up


def test_opening_a_video_task_starts_nothing_and_loads_no_model(hasty, media):
    assert hasty.post(body(media.add("a.mp4", b""), None)).json() == {"results": [[]]}
    assert (media.requests, [model.actual for model in hasty.workers("video")[0].models]) == ([], [""])


def test_each_trigger_goes_on_where_the_last_one_stopped(hasty, media):
    frames, boxes = rolling(4)
    url, tracks, ends = media.add("a.webm", clip(frames, "webm")), [track("t", "car", 1, boxes["red"][0])], []
    for _ in range(5):
        tracks = hasty.results(body(url, tracks))
        ends.append(tracks[0]["value"]["sequence"][-1]["frame"])

    assert ends == [1, 2, 3, 4, 4]
    assert (hasty.counter("video", "embeddings"), media.count("a.webm")) == (4, 1)
    assert ious(shown_box(tracks[0]["value"]["sequence"], 4), boxes["red"][3]) > 0.85


@pytest.mark.parametrize(
    ("name", "track_id"),
    [("box-then-label", "fNNA_apORt"), ("two-tracks-same-label", "gg26wc0-0k"), ("textarea", "gg26wc0-0k")],
)
def test_a_recorded_video_request_gets_its_unfinished_track_back(hasty, media, name, track_id):
    """The other tracks in these have a keyframe on every frame and are switched off, so they are left alone."""
    url = media.add("v.mp4", clip(rolling(4)[0] * 15, rate=30))
    asked = json.loads(json.dumps(recorded(f"interactive-video-{name}")).replace("/data/upload/20/b45126f6-v.mp4", url))
    entries = asked["params"]["context"]["result"] if name != "textarea" else asked["tasks"][0]["drafts"][0]["result"]
    sent = [entry for entry in entries if entry["id"] == track_id]

    results = hasty.results(asked)

    assert sent
    assert [(one["id"], one["value"]["labels"]) for one in results] == [
        (one["id"], one["value"]["labels"]) for one in sent
    ]
    for before, after in zip(sent, results, strict=True):
        assert all(is_kept(keyframe, after) for keyframe in before["value"]["sequence"])


def test_a_corrupt_video_is_a_clear_error(hasty, media):
    response = hasty.post(body(media.add("a.mp4", clip(rolling(4)[0])[:900]), [track("t", "car", 1, (1, 1, 9, 9))]))
    assert (response.status_code, "a.mp4 is damaged, cut short" in response.text) == (422, True)


def test_two_objects_are_followed_both_ways_through_an_occlusion_on_one_embedding_a_frame(backend, media):
    frames, boxes = rolling(7, red_hidden=(3, 4))
    tracks = [track("r", "car", 1, boxes["red"][0]), track("b", "wheel", 4, boxes["blue"][3])]
    before = backend.counter("video", "embeddings")

    red, blue = backend.results(body(media.add("a.mp4", clip(frames)), tracks))

    assert backend.counter("video", "embeddings") == before + 7
    for result, sent, truths in ((red, tracks[0], boxes["red"]), (blue, tracks[1], boxes["blue"])):
        assert (result["id"], result["value"]["labels"]) == (sent["id"], sent["value"]["labels"])
        assert is_kept(sent["value"]["sequence"][0], result)
        for frame, truth in enumerate(truths, 1):
            shown = shown_box(result["value"]["sequence"], frame)
            assert shown is None if truth is None else ious(shown, truth) > 0.8, frame
