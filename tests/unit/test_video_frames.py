"""Frame numbers and damaged videos."""

from fractions import Fraction

import numpy as np
import pytest

from backend.errors import MediaError
from tests.support.pictures import clip, number_on, numbered, photo, video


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
    assert opened.size_wh == (256, 128)
    assert numbers(opened.frames([1, 4], 10)) == [5, 8]


@pytest.mark.parametrize("kind", ["mp4", "webm"])
def test_a_cut_or_foreign_file_is_a_clear_error(kind):
    data = clip([numbered(index) for index in range(60)], kind)
    for bad in (data[: len(data) // 2], b"<html>", b"", b"#EXTM3U\n#EXTINF:1,\nother.ts\n"):
        with pytest.raises(MediaError, match=r"clip is .*cut short"):
            video(bad)


def test_colours_come_back_without_a_bias():
    picture = photo("coffee")
    decoded = next(video(clip([picture])).frames([1], 10)).image()
    assert np.abs(np.subtract(decoded, picture, dtype=float).mean((0, 1))).max() < 0.5
