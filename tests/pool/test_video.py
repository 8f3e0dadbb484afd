"""Tracking through the queue, with a stand-in tracker."""

import io
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import av
import pytest

from backend import limits
from backend.jobs.planning import Planner
from backend.label_studio.config.parsing import parse_config
from backend.label_studio.config.templates import label_config
from backend.label_studio.protocol import Task
from backend.pool.messages import Urgency
from backend.pool.presence import pool_models
from model_adapters.geometry.boxes import ious
from tests.support.bodies import recorded
from tests.support.pictures import clip, rolling, shown_box
from tests.support.processes import wait_for
from tests.support.stand_ins import StandInBackend
from tests.support.tracks import is_kept, track, video_request


@pytest.fixture(scope="module")
def hasty():
    """Takes one step for each trigger."""
    with StandInBackend("--video-deadline", "0.000001") as up:
        yield up


def test_opening_a_video_task_starts_nothing_and_loads_no_model(media):
    with StandInBackend() as fresh:
        assert fresh.post(video_request(media.add("a.mp4", b""), None)).json() == {"results": [[]]}
        assert media.requests == []
        assert [model.actual for model in fresh.workers("video")[0].models] == [""]


def test_each_trigger_goes_on_where_the_last_one_stopped(hasty, media):
    (frames, boxes), before = rolling(4), hasty.counter("video", "embeddings")
    url, tracks, ends = media.add("a.webm", clip(frames, "webm")), [track("t", "car", 1, boxes["red"][0])], []
    for _ in range(4):
        tracks = hasty.results(video_request(url, tracks))
        ends.append(tracks[0]["value"]["sequence"][-1]["frame"])

    assert ends == [1, 2, 3, 4]
    assert hasty.results(video_request(url, tracks)) == []
    assert hasty.counter("video", "embeddings") == before + 4
    assert media.count("a.webm") == 1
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
    response = hasty.post(
        video_request(media.add("a.mp4", clip(rolling(4)[0])[:900]), [track("t", "car", 1, (1, 1, 9, 9))])
    )
    assert response.status_code == 422
    assert "a.mp4 is damaged, cut short" in response.text


def test_the_boxes_before_a_damaged_frame_are_sent_and_then_the_error(backend, media):
    frames, boxes = rolling(12)
    data = bytearray(clip(frames))
    with av.open(io.BytesIO(data)) as container:
        place = [packet.pos for packet in container.demux()][6]
    data[place : place + 4] = b"\xff" * 4
    url = media.add("a.mp4", bytes(data))

    (partial,) = backend.results(video_request(url, [track("t", "car", 1, boxes["red"][0])]))
    response = backend.post(video_request(url, [partial]))

    assert 1 < partial["value"]["sequence"][-1]["frame"] < 7
    assert response.status_code == 422
    assert "a.mp4 is damaged" in response.text


def test_a_new_box_is_tracked_among_more_tracks_than_are_followed_at_once(hasty, media):
    url = media.add("a.mp4", clip(rolling(4)[0]))
    many = [track(str(number), "car", 1, (number, 1, 99, 50)) for number in range(limits.TRACKS + 1)]
    answered = hasty.results(video_request(url, many[:-1]))

    results = hasty.results(video_request(url, [*answered, many[-1]]))

    assert len(results) == limits.TRACKS
    assert results[0]["id"] == many[-1]["id"]


def test_a_later_trigger_on_the_video_ends_an_earlier_one_with_what_it_has(backend, media):
    frames, boxes = rolling(12)
    url, before = media.add("a.mp4", clip(frames)), len(backend.calls("embed", 0))
    short = track("b", "car", 1, boxes["blue"][0])
    short["value"]["sequence"].append(short["value"]["sequence"][0] | {"frame": 3, "enabled": False})
    with ThreadPoolExecutor() as threads:
        with backend.holding("embed", 0):
            earlier = threads.submit(backend.results, video_request(url, [track("r", "car", 1, boxes["red"][0])]))
            wait_for(lambda: len(backend.calls("embed", 0)) > before)
            waiting = threads.submit(backend.results, video_request(url, [short]))
            wait_for(lambda: backend.workers("video")[0].jobs == 2)
            backend.wait_for_heartbeat("video")
        (later,) = waiting.result()

    assert earlier.result()[0]["value"]["sequence"][-1]["frame"] == 1
    assert ious(shown_box(later["value"]["sequence"], 2), boxes["blue"][1]) > 0.8


def test_two_projects_pre_annotate_one_video_in_many_short_jobs(hasty, media):
    task, models = (
        Task({"video": media.add("a.mp4", clip(rolling(2)[0], rate=25))}, 1),
        pool_models(hasty.pool.workers()),
    )
    requests = {
        label: Planner(parse_config(label_config("video", [label])), task, 1, lambda: models).discoveries()[0]
        for label in ("ball", "bus")
    }
    found, jobs = {}, 0
    while len(found) < len(requests):
        for label in requests.keys() - found.keys():
            jobs += 1
            assert jobs < 20
            if (reply := hasty.pool.run(requests[label], Urgency.BULK, 120)).is_finished:
                found[label] = [result["value"]["labels"] for result in reply.results]

    assert found == {"ball": [["ball"]], "bus": []}
    assert jobs > 4


def test_the_time_in_the_queue_counts_towards_a_triggers_deadline(media):
    frames, boxes = rolling(4)
    trigger = video_request(media.add("a.mp4", clip(frames)), [track("t", "car", 1, boxes["red"][0])])
    with StandInBackend("--video-deadline", "1") as up, ThreadPoolExecutor() as threads:
        (worker,) = up.workers("video")
        os.kill(worker.pid, signal.SIGSTOP)
        answer = threads.submit(up.results, trigger)
        wait_for(lambda: up.pool.redis.keys("rq:job:*"))
        up.wait_for_heartbeat("batch", count=6)  # More than a second.
        os.kill(worker.pid, signal.SIGCONT)

        assert answer.result()[0]["value"]["sequence"][-1]["frame"] == 1


def test_two_objects_are_followed_both_ways_through_an_occlusion_on_one_embedding_a_frame(backend, media):
    frames, boxes = rolling(7, red_hidden=(3, 4))
    tracks = [track("r", "car", 1, boxes["red"][0]), track("b", "wheel", 4, boxes["blue"][3])]
    before = backend.counter("video", "embeddings")

    red, blue = backend.results(video_request(media.add("a.mp4", clip(frames)), tracks))

    assert backend.counter("video", "embeddings") == before + 7
    for result, sent, truths in ((red, tracks[0], boxes["red"]), (blue, tracks[1], boxes["blue"])):
        assert result["id"] == sent["id"]
        assert result["value"]["labels"] == sent["value"]["labels"]
        assert is_kept(sent["value"]["sequence"][0], result)
        for frame, truth in enumerate(truths, 1):
            shown = shown_box(result["value"]["sequence"], frame)
            assert shown is None if truth is None else ious(shown, truth) > 0.8, frame
