"""Annotating images in a real browser, in real Label Studio."""

import base64

import numpy as np
import pytest

from backend.label_studio.editor.regions import read_regions
from backend.media.images import decode_image
from model_adapters.geometry.masks import mask_iou
from tests.support.bodies import brush_pixels, config, point, request
from tests.support.editor import screenshot
from tests.support.pictures import PHOTOS, disc, encoded, photo, stored_with_orientation
from tests.support.released import LABEL_TAGS, released_config

DISC, TRUTH = disc()


def exported(label_studio, project):
    (task,) = label_studio.export(project)
    return task["annotations"][0]["result"]


def released(output, *labels):
    """A template of 0.1.0, whose shared labels go with each click. Only the first label is pre-annotated."""
    tags = "".join(f'<Label value="{label}" model_skip="{bool(number)}"/>' for number, label in enumerate(labels))
    return released_config(output).replace(LABEL_TAGS, tags)


def test_a_photo_is_pre_annotated_clicked_refined_and_exported(label_studio, real_backend, editor):
    xml = released("Brush", "spoon", "saucer")
    project = label_studio.project(xml, real_backend)
    editor.open(project, label_studio.upload(project, "my coffee é.jpg", (PHOTOS / "coffee.jpg").read_bytes()))
    assert "spoon" in editor.page.locator(".lsf-outliner-item").first.inner_text()
    assert len(label_studio.tasks(project)[0]["predictions"]) == 1

    editor.pick_tool("KeyPoint")
    editor.pick_label("saucer")
    first = brush_pixels(editor.click(20, 70)[0])
    refined = brush_pixels(editor.click(38, 68, "Alt")[0])
    assert editor.state("suggestions.size") == 1
    editor.screenshot("suggestion")
    editor.press("accept-suggestions")
    editor.submit()

    results = exported(label_studio, project)
    assert {result["type"] for result in results} == {"brush", "labels"}
    regions = {region.label: region.mask.to_array() for region in read_regions(results)}
    assert np.array_equal(regions["saucer"], refined)
    assert not np.array_equal(first, refined)
    on_saucer, elsewhere = (
        [(100, 230), (150, 330), (290, 370), (450, 240), (420, 320)],
        [(290, 60), (290, 150), (363, 288), (228, 272), (540, 80), (30, 380)],
    )
    assert [regions["saucer"][y, x] for x, y in on_saucer + elsewhere] == [True] * 5 + [False] * 6
    assert regions["spoon"][288, 363]


@pytest.mark.parametrize(
    ("xml", "kind"),
    [
        *[
            (config(tag, attributes='model_skip="true" closable="true"'), tag.lower())
            for tag in ("BrushLabels", "BitmaskLabels", "PolygonLabels", "VectorLabels")
        ],
        (config("RectangleLabels", attributes='model_skip="true" model_obb="true"'), "rectanglelabels"),
        (released("Polygon", "giraffe", "thing"), "polygon"),
        (released("Rectangle", "giraffe", "thing"), "rectangle"),
    ],
    ids=lambda value: value if "<" not in value else "",
)
def test_each_kind_of_output_is_drawn_and_survives_export(label_studio, connected, editor, xml, kind):
    project = label_studio.project(xml, connected)
    editor.open(project, label_studio.upload(project, "disc.png", encoded(DISC)))
    editor.pick_tool("KeyPoint")
    editor.pick_label("thing")
    editor.click(50, 50)
    editor.press("accept-suggestions")
    editor.screenshot(kind)
    editor.submit()

    results = exported(label_studio, project)
    (region,) = read_regions(results)
    assert results[0]["type"] == kind
    assert region.label == "thing"
    if region.mask:
        assert mask_iou(region.mask.to_array(), TRUTH) > 0.94
    else:
        assert [results[0]["value"][key] for key in ("width", "height")] == pytest.approx([141 / 6, 141 / 4], abs=1)


def test_a_box_on_a_turned_photo_and_typed_text_give_regions(label_studio, real_backend, editor):
    xml = released("Brush", "giraffe", "spoon", "cup").replace(
        "</View>", '<TextArea name="text" toName="image" showSubmitButton="true"/></View>'
    )
    project = label_studio.project(xml, real_backend)
    editor.open(project, label_studio.upload(project, "turned.jpg", stored_with_orientation(photo("coffee"), 6)))
    editor.pick_tool("Rectangle")
    editor.pick_label("cup")
    with editor.answered():
        editor.drag(28, 3, 41, 73)
    editor.press("accept-suggestions")
    editor.page.locator(".lsf-label_selected").click()  # The editor would put a selected label on whatever is accepted.
    with editor.answered():
        editor.page.fill("[name=text]", "spoons")
        editor.page.press("[name=text]", "Enter")
    editor.press("accept-suggestions")
    editor.screenshot("box-and-text")
    editor.submit()

    regions = read_regions(exported(label_studio, project))
    assert {region.label for region in regions if region.mask.to_array()[60, 290]} == {"cup"}
    assert {region.label for region in regions if region.mask.to_array()[288, 363]} == {"spoon"}


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF"])
def test_we_turn_an_image_exactly_when_the_browser_does(browser, kind):
    data, page = stored_with_orientation(photo("cat"), 6, kind), browser.new_page()
    page.set_content(f'<img src="data:image/{kind.lower()};base64,{base64.b64encode(data).decode()}">')
    assert decode_image(data, kind).size == tuple(
        page.evaluate("[document.images[0].naturalWidth, document.images[0].naturalHeight]")
    )
    page.close()


def test_the_status_page_shows_errors_with_users_text_as_text(connected, browser):
    label = "<img src=x onerror=document.title='ran'>"
    connected.post(request("/data/upload/1/a.jpg", [point(50, 50, label=label)]))
    page = browser.new_page()
    page.goto(f"{connected.url}/status")

    text = page.inner_text("body")
    assert all(
        part in text for part in ("Ready.", "interactive-1", "cpu/fp32", "Latency", "Bulk runs", label, "Add it there.")
    )
    assert page.locator("img").count() == 0
    screenshot(page, "status")
    page.close()
