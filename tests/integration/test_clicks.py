"""Clicks over HTTP, through the queue, on real weights."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from backend.label_studio.editor.regions import read_regions
from model_adapters.geometry.masks import mask_iou
from tests.support.bodies import RECORDED, box, brush_pixels, config, pixels, point, recorded, request
from tests.support.media_server import MediaServer
from tests.support.pictures import data_uri, disc, encoded, photo, stored_with_orientation
from tests.support.processes import wait_for

DISC, TRUTH = disc()
URI = data_uri(DISC)
MASK = ("brushlabels", "mask", "car")
ANSWERS = {
    "auto-accept-negative-click": [],
    "empty-context-after-submit": [],
    "keypoint-exif-upload": [MASK],
    "keypoint-positive": [MASK],
    "keypoint-view-rotated": [MASK],
    "keypoints-separate-labels": [("brush", "mask", None), ("labels", "label", "c1")],
    "keypoints-with-negative": [MASK],
    "multi-image-value-list": [MASK],
    "point-after-rectangle-box-in-draft": [MASK],
    "point-after-rectangle-no-draft-yet": [MASK],
    "rectangle": [MASK],
    "rectangle-rotated": [MASK],
    "rectangle-separate-labels": [("brush", "mask", None), ("labels", "label", "c1")],
    "two-rectangles": [MASK, MASK],
}


@pytest.fixture(scope="module")
def recorded_media():
    """Puts our own photos, of the recorded sizes, in place of the recorded URLs."""
    with MediaServer() as server:
        server.add("truck.jpg", encoded(photo("coffee")))
        server.add("groc.jpg", encoded(photo("cat").resize((480, 320))))
        turned = server.add("exif.jpg", stored_with_orientation(photo("astronaut").resize((400, 600)), 6))
        yield lambda name: json.loads(
            json.dumps(recorded(name))
            .replace("https://media.example.com", server.url)
            .replace("/data/upload/10/d622dec5-exif6.jpg", turned)
        )


def test_every_recorded_image_request_has_a_test():
    names = {path.stem.removeprefix("interactive-") for path in RECORDED.glob("interactive-*")}
    assert {name for name in names if not name.startswith(("video", "textarea"))} == {*ANSWERS, "two-image-tags"}


@pytest.mark.parametrize("name", ANSWERS)
def test_a_recorded_request_gets_the_right_answer(real_backend, recorded_media, name):
    body = recorded_media(f"interactive-{name}")
    entries = body["params"]["context"]["result"]

    results = real_backend.results(body)

    assert [(one["type"], one["from_name"], one["value"].get(one["type"], [None])[0]) for one in results] == ANSWERS[
        name
    ]
    assert len({one["id"] for one in results}) == sum("brush" in kind for kind, *_ in ANSWERS[name])
    if not results:
        return
    last, mask = entries[-1], brush_pixels(results[0])
    assert mask.shape == (last["original_height"], last["original_width"])
    assert results[0].get("item_index") == last.get("item_index")
    for entry in entries:
        if "is_positive" in entry and entry.get("item_index") == last.get("item_index"):
            assert (
                mask[int(entry["value"]["y"] / 100 * len(mask)), int(entry["value"]["x"] / 100 * len(mask[0]))]
                == entry["is_positive"]
            )
    if "height" in last["value"] and not last["value"]["rotation"]:
        found, (x, y, width, height) = (
            read_regions(results)[-1].box,
            (last["value"][key] / 100 for key in ("x", "y", "width", "height")),
        )
        assert x < (found.left + found.right) / 2 < x + width
        assert y < (found.top + found.bottom) / 2 < y + height


def test_with_two_image_tags_the_clicked_one_is_used(real_backend, recorded_media):
    body = recorded_media("interactive-two-image-tags")
    assert "No control can hold a result on 'right'" in real_backend.post(body).json()["error"]

    body["label_config"] = body["label_config"].replace(
        "</View></View>", '<PolygonLabels name="m" toName="right"><Label value="Car"/></PolygonLabels></View></View>'
    )
    (result,) = real_backend.results(body)
    assert result["to_name"] == "right"
    assert result["original_width"] == 480
    assert result["value"]["polygonlabels"] == ["Car"]


@pytest.mark.parametrize("output", ["BrushLabels", "BitmaskLabels", "PolygonLabels", "VectorLabels"])
@pytest.mark.parametrize("entry", [point(50, 50, (600, 400)), box(37, 31, 26, 38, (600, 400))], ids=["point", "box"])
def test_a_prompt_gives_the_object_in_the_configs_own_shape(real_backend, output, entry):
    results = real_backend.results(request(URI, [entry], config(output)))
    assert results[0]["type"] == output.lower()
    assert results[0]["value"][output.lower()] == ["thing"]
    assert mask_iou(pixels(results), TRUTH) > 0.94


def test_a_point_gives_a_rectangle(real_backend):
    (region,) = read_regions(real_backend.results(request(URI, [point(50, 50)], config("RectangleLabels"))))
    assert np.multiply(region.box.xyxy, (600, 400, 600, 400)) == pytest.approx([230, 130, 371, 271], abs=2)


def test_a_rotated_box_prompts_for_what_it_encloses(real_backend):
    turned = box(50, 50 - 99 / 4, 140 / 6, 140 / 4, (600, 400))
    turned["value"]["rotation"] = 45
    assert mask_iou(pixels(real_backend.results(request(URI, [turned]))), TRUTH) > 0.9


def test_a_repeat_click_does_not_download_and_opening_a_task_embeds_it(backend, media):
    url, before = media.add("a b#é.png", encoded(disc(shade=1)[0])), backend.counter("interactive", "embeddings")
    opening = request(url, label_config=config(attributes='model_skip="true"'))

    assert backend.post(opening).json() == {"results": [[]]}
    wait_for(lambda: backend.counter("interactive", "embeddings") == before + 1)
    for x in (48, 50, 52):
        assert mask_iou(pixels(backend.results(request(url, [point(x, 50)]))), TRUTH) > 0.95

    assert media.count("a b#é.png") == 1
    assert backend.counter("interactive", "embeddings") == before + 1


def test_a_refinement_is_the_same_whether_or_not_its_steps_were_seen(real_backend, media):
    clicks = [point(20, 70), point(75, 60), point(48, 35, positive=False), point(50, 90)]
    stepwise, at_once = (media.add(name, encoded(photo("coffee"))) for name in ("a.png", "b.png"))
    for count in range(1, 5):
        (last,) = real_backend.results(request(stepwise, clicks[:count]))
    assert real_backend.results(request(at_once, clicks))[0]["value"] == last["value"]


def test_two_projects_interleave_without_mixing(real_backend):
    bodies = [
        request(URI, [point(50, 50, label=label)], config(output, [label]), f"{n}.1")
        for n, (output, label) in enumerate([("BrushLabels", "a"), ("PolygonLabels", "b")] * 10)
    ]
    for n, body in enumerate(bodies):
        body["params"]["context"]["result"][0]["id"] = f"person-{n}"
    with ThreadPoolExecutor(8) as threads:
        answers = [results[0] for results in threads.map(real_backend.results, bodies)]
    assert [one["value"][one["type"]] for one in answers] == [["a"], ["b"]] * 10


def test_a_size_that_differs_from_the_editors_is_an_error(real_backend):
    response = real_backend.post(request(URI, [point(50, 50, (400, 600))]))
    assert response.status_code == 422
    assert "600x400 here but 400x600 in the editor" in response.json()["error"]


def test_clicks_on_a_small_object_share_one_crop(real_backend, media):
    image, truth = disc((4000, 3000), (0.3, 0.6), 30)
    url, clicks = media.add("large.jpg", encoded(image, "JPEG", quality=95)), [point(30, 60), point(30.2, 60.1)]
    assert mask_iou(pixels(real_backend.results(request(url, clicks[:1]))), truth) > 0.92
    before = real_backend.counter("interactive", "embeddings")

    assert mask_iou(pixels(real_backend.results(request(url, clicks))), truth) > 0.9
    assert real_backend.counter("interactive", "embeddings") == before
    assert media.count("large.jpg") == 1


def test_the_layout_of_label_studios_own_sam_configs_works(real_backend):
    """Brush, smart point and smart rectangle with one label, inside styled columns, with `smart` on labels too."""
    label = '<Label value="thing" smart= "true" showInline="true"/>'
    xml = (
        '<View><Style>.column .title { content: " > "; }</Style><View className="column">Choose Label'
        f'<BrushLabels name="tag" toName="image">{label}</BrushLabels></View>'
        f'<KeypointLabels name="tag2" toName="image" smart="true">{label}</KeypointLabels>'
        f'<RectangleLabels name="tag3" toName="image" smart="true">{label}</RectangleLabels>'
        '<View><Image name="image" value="$image" zoom="true"/></View></View>'
    )
    for entry in (point(50, 50) | {"from_name": "tag2"}, box(37, 31, 26, 38) | {"from_name": "tag3"}):
        assert [one["from_name"] for one in real_backend.results(request(URI, [entry], xml))] == ["tag"]
