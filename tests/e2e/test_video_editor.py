"""Tracking in a real browser, and frame numbers as that browser shows them."""

import base64
import io
import tempfile

import numpy as np
import pytest
from PIL import Image

from backend.label_studio.config.templates import label_config
from backend.media.video import Video
from model_adapters.geometry.boxes import ious
from tests.support.editor import SELECTED
from tests.support.pictures import clip, number_on, numbered, rolling, shown_box

VIDEO = "objects.find(o => o.type == 'video')"
NUMBERED = [numbered(index) for index in range(48)]


def video_config(labels, rate):
    return label_config("video", labels).replace('frameRate="25"', f'frameRate="{rate}"' if rate else "")


def go_to(editor, frame):
    editor.state(f"{VIDEO}.setFrame({frame})")
    editor.wait_for_paint()
    editor.page.wait_for_function("!document.querySelector('video').seeking")


def placed(sequence):
    return [tuple(one[key] for key in ("frame", "enabled", "x", "y", "width", "height")) for one in sequence]


def draw(editor, box):
    left, top, right, bottom = box
    editor.drag(left, top, right - left, bottom - top)


def test_a_drawn_box_becomes_a_track_that_can_be_corrected_and_exported(label_studio, connected, editor):
    frames, boxes = rolling(5)
    project = label_studio.project(video_config(["ball", "block"], 10), connected)
    editor.open(project, label_studio.upload(project, "balls.mp4", clip(frames)))
    editor.turn_on("selectAfterCreate")
    go_to(editor, 2)
    draw(editor, boxes["red"][1])
    with editor.answered():
        editor.pick_label("ball")
    go_to(editor, 5)
    editor.screenshot("video")
    (first,) = editor.state("serializeAnnotation()")
    assert all(
        ious(shown_box(first["value"]["sequence"], frame), box) > 0.8 for frame, box in enumerate(boxes["red"], 1)
    )

    # Drag the box onto the other object in frame 4: the track must follow that from there.
    go_to(editor, 4)
    editor.state("selectArea(Htx.annotationStore.selected.regions[0])")
    start, end = (boxes[colour][3].reshape(2, 2).mean(0) for colour in ("red", "blue"))
    editor.drag(*start, *(end - start))
    with editor.answered():
        editor.page.locator(".lsf-label", has_text="block").click()
    editor.submit()

    (result,) = label_studio.export(project)[0]["annotations"][0]["result"]
    sequence = result["value"]["sequence"]
    assert result["id"] == first["id"]
    assert result["value"]["labels"] == ["block"]
    assert [keyframe["frame"] for keyframe in sequence if "tracked" not in keyframe] == [2, 4]
    assert [one for one in placed(sequence) if one[0] < 4] == [
        one for one in placed(first["value"]["sequence"]) if one[0] < 4
    ]
    assert ious(shown_box(sequence, 5), boxes["blue"][4]) > 0.75


def test_typed_text_tracks_boxes_of_several_labels_without_changing_one(label_studio, connected, editor):
    """The editor gives the selected label to every track in a reply, and leaves a drawn box's label selected."""
    frames, boxes = rolling(3)
    xml = video_config(["ball", "block"], 10).replace("</View>", '<TextArea name="go" toName="video"/></View>')
    project = label_studio.project(xml, connected)
    editor.open(project, label_studio.upload(project, "balls.mp4", clip(frames)))
    for label, colour in (("ball", "red"), ("block", "blue")):
        editor.pick_label(label)
        draw(editor, boxes[colour][0])
    editor.page.wait_for_function(f"{SELECTED}.versions.draft?.length == 2 && !{SELECTED}.isDraftSaving")

    def add(text):
        with editor.page.expect_response(lambda response: "interactive-annotating" in response.url):
            editor.page.fill("[name=go]", text)
            editor.page.press("[name=go]", "Enter")
        editor.wait_for_reply_to_show()
        tracks = [one["value"] for one in editor.state("serializeAnnotation()") if one["type"] == "videorectangle"]
        return [(*one["labels"], one["sequence"][-1]["frame"]) for one in tracks]

    assert add("a note") == [("ball", 1), ("block", 1)]
    assert "have different labels" in connected.log

    editor.page.locator("[name=go]").blur()
    editor.page.keyboard.press("Escape")
    assert add("All") == [("ball", 3), ("block", 3)]
    editor.screenshot("video-text")


@pytest.mark.parametrize(
    ("name", "options", "tag_rate"),
    [
        ("ntsc.mp4", {"rate": "30000/1001"}, 29.97),
        ("default-rate.webm", {"kind": "webm", "rate": 30}, None),
        ("variable.mp4", {"times_s": np.cumsum([0] + [0.03, 0.11] * 24).tolist()}, 25),
        ("turned.mp4", {"rate": 25, "rotation": 90}, 25),
        ("late-start.mp4", {"times_s": [0.4 + index / 25 for index in range(48)]}, 25),
    ],
)
def test_our_frames_are_the_ones_the_browser_shows(label_studio, editor, name, options, tag_rate):
    data = clip([frame.rotate(-options.get("rotation", 0), expand=True) for frame in NUMBERED], **options)
    project = label_studio.project(video_config(["a"], tag_rate))
    editor.open(project, label_studio.upload(project, name, data))
    count, shown = editor.state(f"{VIDEO}.length"), []
    asked = [1, 2, count // 2, count // 2 + 1, count]
    for frame in asked:
        go_to(editor, frame)
        uri = editor.page.evaluate(
            """() => {
                const video = document.querySelector('video'), canvas = document.createElement('canvas');
                [canvas.width, canvas.height] = [video.videoWidth, video.videoHeight];
                canvas.getContext('2d').drawImage(video, 0, 0);
                return canvas.toDataURL();
            }"""
        )
        shown.append(number_on(Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2])))))

    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(data)
        video = Video(file, name)
        assert [number_on(frame.image()) for frame in video.frames(asked, tag_rate or 24)] == shown
    assert len(set(shown)) >= 3
    assert abs(video.count(tag_rate or 24) - count) <= 1


def test_annotate_tracks_each_object_once_including_one_that_enters_later(label_studio, connected):
    frames, _ = rolling(5, red_hidden=[1])
    project = label_studio.project(video_config(["block", "ball"], 2))
    label_studio.upload(project, "table.mp4", clip(frames, rate=2))

    done = connected.run("annotate", "--project", project)

    assert done.returncode == 0, done.stdout + done.stderr
    ((prediction,),) = [task["predictions"] for task in label_studio.tasks(project)]
    spans = [
        (*one["value"]["labels"], one["value"]["sequence"][0]["frame"], one["value"]["sequence"][-1]["frame"])
        for one in prediction["result"]
    ]
    assert sorted(spans) == [("ball", 2, 5), ("block", 1, 5)]
