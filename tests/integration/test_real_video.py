"""Tracking through the queue, on real weights."""

from model_adapters.geometry.boxes import ious
from tests.support.pictures import clip, rolling, shown_box
from tests.support.tracks import is_kept, track, video_request


def test_two_objects_are_followed_both_ways_through_an_occlusion_on_one_embedding_a_frame(real_backend, media):
    frames, boxes = rolling(7, red_hidden=(3, 4))
    tracks = [track("r", "car", 1, boxes["red"][0]), track("b", "wheel", 4, boxes["blue"][3])]
    before = real_backend.counter("video", "embeddings")

    red, blue = real_backend.results(video_request(media.add("a.mp4", clip(frames)), tracks))

    assert real_backend.counter("video", "embeddings") == before + 7
    for result, sent, truths in ((red, tracks[0], boxes["red"]), (blue, tracks[1], boxes["blue"])):
        assert (result["id"], result["value"]["labels"]) == (sent["id"], sent["value"]["labels"])
        assert is_kept(sent["value"]["sequence"][0], result)
        for frame, truth in enumerate(truths, 1):
            shown = shown_box(result["value"]["sequence"], frame)
            assert shown is None if truth is None else ious(shown, truth) > 0.8, frame
