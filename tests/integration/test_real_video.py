"""Tracking through the queue, on real weights."""

from model_adapters.geometry.boxes import ious
from tests.support.pictures import clip, rolling, shown_box
from tests.support.tracks import track, video_request


def test_an_object_is_followed_through_an_occlusion(real_backend, media):
    frames, boxes = rolling(4, red_hidden=[3])

    url, red = media.add("a.mp4", clip(frames)), track("r", "car", 1, boxes["red"][0])

    while changed := real_backend.results(video_request(url, [red])):  # A slow machine needs several triggers.
        (red,) = changed

    shown = [shown_box(red["value"]["sequence"], frame) for frame in (1, 2, 3, 4)]
    assert shown[2] is None
    assert min(ious(shown[index], boxes["red"][index]) for index in (0, 1, 3)) > 0.8
