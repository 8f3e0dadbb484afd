"""Tracking through the queue, on real weights. Clips are short, since a frame takes seconds on a CPU."""

import io
import json
from concurrent.futures import ThreadPoolExecutor

import av
import pytest

from backend import limits
from backend.jobs.planning import Planner
from backend.label_studio.config.parsing import parse_config
from backend.label_studio.config.templates import label_config
from backend.label_studio.protocol import Task
from model_adapters.geometry.boxes import ious
from tests.support.bodies import recorded
from tests.support.pictures import clip, photo, rolling, shown_box
from tests.support.processes import Backend, wait_for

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
    for _ in range(4):
        tracks = hasty.results(body(url, tracks))
        ends.append(tracks[0]["value"]["sequence"][-1]["frame"])

    assert (ends, hasty.results(body(url, tracks))) == ([1, 2, 3, 4], [])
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


@pytest.mark.slow
def test_the_boxes_before_a_damaged_frame_are_sent_and_then_the_error(backend, media):
    frames, boxes = rolling(12)
    data = bytearray(clip(frames))
    with av.open(io.BytesIO(data)) as container:
        place = [packet.pos for packet in container.demux()][6]
    data[place : place + 4] = b"\xff" * 4
    url = media.add("a.mp4", bytes(data))

    (partial,) = backend.results(body(url, [track("t", "car", 1, boxes["red"][0])]))
    response = backend.post(body(url, [partial]))

    assert 1 < partial["value"]["sequence"][-1]["frame"] < 7
    assert (response.status_code, "a.mp4 is damaged" in response.text) == (422, True)


def test_a_new_box_is_tracked_among_more_tracks_than_are_followed_at_once(hasty, media):
    url = media.add("a.mp4", clip(rolling(4)[0]))
    many = [track(str(number), "car", 1, (number, 1, 99, 50)) for number in range(limits.TRACKS + 1)]
    answered = hasty.results(body(url, many[:-1]))

    results = hasty.results(body(url, [*answered, many[-1]]))

    assert (len(results), results[0]["id"]) == (limits.TRACKS, many[-1]["id"])


@pytest.mark.slow
def test_a_later_trigger_on_the_video_ends_an_earlier_one_with_what_it_has(backend, media):
    frames, boxes = rolling(12)
    url, before = media.add("a.mp4", clip(frames)), backend.counter("video", "embeddings")
    short = track("b", "car", 1, boxes["blue"][0])
    short["value"]["sequence"].append(short["value"]["sequence"][0] | {"frame": 3, "enabled": False})
    with ThreadPoolExecutor() as threads:
        earlier = threads.submit(backend.results, body(url, [track("r", "car", 1, boxes["red"][0])]))
        wait_for(lambda: backend.counter("video", "embeddings") >= before + 2)
        (later,) = backend.results(body(url, [short]))

    assert 2 <= earlier.result()[0]["value"]["sequence"][-1]["frame"] < 12
    assert ious(shown_box(later["value"]["sequence"], 2), boxes["blue"][1]) > 0.8


def test_two_projects_pre_annotate_one_video_in_many_short_jobs(hasty, media):
    task = Task(id=1, data={"video": media.add("a.mp4", clip([photo("cat").resize((448, 300))] * 2, rate=25))})
    calls = {
        label: Planner(parse_config(label_config("video", [label])), task).discoveries()[0] for label in ("cat", "bus")
    }
    found, jobs = {}, 0
    while len(found) < len(calls):
        for label in calls.keys() - found.keys():
            assert (jobs := jobs + 1) < 20
            if prediction := hasty.pool.run(calls[label], 120):
                found[label] = [result["value"]["labels"] for result in prediction["result"]]

    assert (found, jobs > 4) == ({"cat": [["cat"]], "bus": []}, True)


@pytest.mark.slow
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
