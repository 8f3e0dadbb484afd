"""Each image template, from every way of making a region in the browser to Label Studio's own export buttons."""

import json

import numpy as np
import pytest
from PIL import Image, ImageDraw

from backend.label_studio.config.templates import label_config
from model_adapters.geometry.boxes import ious
from tests.support.hooks.stand_in_models import BLUE, GREEN, RED, YELLOW
from tests.support.pictures import PHOTOS, disc, encoded

LABELS = ["flag", "ball", "block", "leaf", "badge", "pilot"]
# In percent of the picture, in the order in which the test makes the regions.
EXPECTED = [
    ("pilot", (20, 5, 60, 55)),  # Pre-annotated as a ball, then relabelled.
    ("block", (60, 70, 95, 95)),  # Clicked.
    ("leaf", (70, 5, 92, 55)),  # Typed.
    ("badge", (25, 67, 41, 84)),  # Boxed, and given its label before it was accepted.
    ("flag", (2, 5, 14, 30)),  # Drawn by hand.
]


def picture():
    image = Image.new("RGB", (512, 512), "lightgrey")
    for (_, box), colour in zip(EXPECTED, (RED, BLUE, GREEN, YELLOW), strict=False):
        ImageDraw.Draw(image).rounded_rectangle([edge * 5.12 for edge in box], 20, colour)
    return encoded(image)


def make_regions(editor, template):
    page = editor.page

    def deselect():
        page.evaluate("document.activeElement.blur()")
        page.keyboard.press("Escape")
        page.wait_for_function("!document.querySelector('.lsf-label_selected')")

    page.locator(".lsf-outliner-item").first.click()
    page.wait_for_selector(".lsf-label_selected")
    editor.pick_label("pilot")
    deselect()

    editor.pick_tool("KeyPoint")
    editor.click(80, 88, "Control")
    editor.press("accept-suggestions")

    with editor.answered():
        page.fill("[name=text]", "leaf")
        page.press("[name=text]", "Enter")
    editor.press("accept-suggestions")

    editor.pick_tool("Rectangle")
    if template == "boxes":
        editor.pick_label("badge")
    page.keyboard.down("Control")
    with editor.answered():
        editor.drag(25, 67, 16, 17)
    page.keyboard.up("Control")
    editor.pick_label("badge")
    editor.press("accept-suggestions")
    deselect()

    if template == "boxes":
        editor.pick_plain_tool("rectangle")
    editor.pick_label("flag")
    if template == "polygons":
        for corner in ((2, 5), (14, 5), (14, 30), (2, 30), (2, 5)):
            page.mouse.move(*editor.at(*corner), steps=2)
            page.mouse.click(*editor.at(*corner))
            editor.wait_for_paint()
    else:
        editor.drag(*((2, 5, 12, 25) if template == "boxes" else (3, 6, 10, 23)))
    page.wait_for_function(f"Htx.annotationStore.selected.regions.filter(r => r.labeling).length == {len(EXPECTED)}")
    page.wait_for_function("!Htx.annotationStore.selected.isDrawing")


def coco_objects(file):
    coco = json.loads(file)
    names = {category["id"]: category["name"] for category in coco["categories"]}
    boxes = [(names[one["category_id"]], np.array(one["bbox"]) / 512 * 100) for one in coco["annotations"]]
    return [(name, (x, y, x + width, y + height)) for name, (x, y, width, height) in boxes]


def yolo_objects(files):
    names, objects = files["classes.txt"].decode().splitlines(), []
    (text,) = (content for name, content in files.items() if name.startswith("labels/") and name.endswith(".txt"))
    for number, *values in map(str.split, text.decode().splitlines()):
        points = np.array(values, float).reshape(-1, 2) * 100
        if len(points) == 2:
            points = np.array([points[0] - points[1] / 2, points[0] + points[1] / 2])
        objects.append((names[int(number)], (*points.min(0), *points.max(0))))
    return objects


def around_the_pieces(objects):
    """ "Brush labels to COCO" writes each piece of a mask as an object."""
    pieces = {name: np.array([box for other, box in objects if other == name]) for name, _ in objects}
    return [(name, (*boxes[:, :2].min(0), *boxes[:, 2:].max(0))) for name, boxes in pieces.items()]


def assert_is_expected(objects):
    assert sorted(name for name, _ in objects) == sorted(name for name, _ in EXPECTED)
    overlaps = {name: float(ious(np.array(box), np.array(dict(EXPECTED)[name]))) for name, box in objects}
    assert min(overlaps.values()) > 0.7, overlaps


@pytest.mark.parametrize(
    ("template", "keep_label"),
    [
        ("polygons", False),
        ("polygons", True),
        ("boxes", False),
        ("masks", True),
        ("boxes", True),
        ("masks", False),
    ],
)
def test_each_object_is_exported_once_under_the_label_shown(
    label_studio, connected, editor, command, tmp_path, template, keep_label
):
    xml = label_config(template, LABELS)
    for label in ("block", "leaf"):
        xml = xml.replace(f'"{label}"', f'"{label}" model_skip="true"')
    project = label_studio.project(xml, connected)
    editor.open(project, label_studio.upload(project, "shapes.png", picture()))
    if keep_label:
        editor.turn_on("continuousLabeling")

    make_regions(editor, template)
    editor.screenshot(f"{template}-{keep_label}")
    shown = editor.shown_labels()
    editor.submit()

    assert shown == [name for name, _ in EXPECTED]
    if template == "masks":
        pieces = coco_objects(label_studio.export_files(project, "BRUSH_TO_COCO")["result_coco.json"])
        assert_is_expected(around_the_pieces(pieces))
    else:
        assert_is_expected(coco_objects(label_studio.export_files(project, "COCO")["result.json"]))
        assert_is_expected(yolo_objects(label_studio.export_files(project, "YOLO")))
    assert command("export", "--project", project, "--format", "coco", "--out", tmp_path).returncode == 0
    assert_is_expected(coco_objects((tmp_path / "instances.json").read_bytes()))


def test_the_tick_on_a_suggested_box_leaves_one_object(label_studio, connected, editor):
    project = label_studio.project(label_config("boxes", ["ball"]), connected, show_collab_predictions=False)
    editor.open(project, label_studio.upload(project, "disc.png", encoded(disc()[0])))
    editor.pick_tool("Rectangle")
    editor.pick_label("ball")
    with editor.answered():
        editor.drag(36, 30, 28, 40)
    box = editor.reply["data"]["result"][0]["value"]
    x, y = editor.at(box["x"] + box["width"] / 2, box["y"] + box["height"])
    editor.screenshot("tick")
    editor.page.mouse.click(x + 16, y + 26)
    editor.page.wait_for_function("!Htx.annotationStore.selected.suggestions.size")
    editor.submit()

    (only,) = json.loads(label_studio.export_files(project, "COCO")["result.json"])["annotations"]
    assert only["bbox"] == pytest.approx([230, 130, 141, 141], abs=2)


def test_the_keys_that_the_hint_names_give_their_tools_on_every_task(label_studio, connected, editor):
    project = label_studio.project(label_config("polygons", ["cat", "dog"]), connected, show_collab_predictions=False)
    tasks = [label_studio.upload(project, "cat.jpg", (PHOTOS / "cat.jpg").read_bytes()) for _ in range(2)]
    editor.open(project)
    tools = []
    for task in tasks:
        editor.wait_for_task(task)
        for key in "1krk":
            editor.page.keyboard.press(key)
            tools.append(editor.tool)
        editor.submit()
    assert tools == ["PolygonTool", "KeyPointTool-dynamic", "RectangleTool-dynamic", "KeyPointTool-dynamic"] * 2
