"""Scoring against a project's own annotations, and against a COCO file."""

import json
import re

from tests.support.bodies import config
from tests.support.editor import screenshot
from tests.support.pictures import PHOTOS, encoded, photo

SPOON = {"x": 54, "y": 16, "width": 17.5, "height": 66, "rotation": 0}


def row(output, label):
    return next(" ".join(line.split()) for line in output.splitlines() if line.startswith(f"{label} "))


def test_a_threshold_is_proposed_reported_and_applied(label_studio, real_backend, media, browser, tmp_path):
    xml = config("RectangleLabels", ["spoon", "<b>fork</b>"], 'model_score_threshold="0,9"', "\n  <!-- ours -->\n")
    project = label_studio.project(xml)
    urls = [media.add(f"{n}.jpg", encoded(photo("coffee").resize((600 - 9 * (n % 2), 400)), "JPEG")) for n in range(12)]
    tasks = label_studio.add_tasks(project, [{"image": url} for url in urls])
    spoon = {
        "from_name": "out",
        "to_name": "image",
        "type": "rectanglelabels",
        "original_width": 600,
        "original_height": 400,
        "value": SPOON | {"rectanglelabels": ["spoon"]},
    }
    for task in tasks[:10]:
        label_studio.call("POST", f"/api/tasks/{task}/annotations", {"result": [spoon]})
    label_studio.call("POST", f"/api/tasks/{tasks[10]}/annotations", {"result": [], "was_cancelled": True})
    stored = label_studio.call("GET", f"/api/projects/{project}")["label_config"]

    done = real_backend.run("evaluate", "--project", project, "--apply", "--report", tmp_path / "out.html")

    assert done.returncode == 0, done.stdout + done.stderr
    proposed = re.fullmatch(
        r"spoon 10 0.9 - 0.00 0.\d\d - (0.\d+) \(F1 \+(1.00|0.9\d) on unseen tasks\)", row(done.stdout, "spoon")
    )
    assert proposed, done.stdout
    assert row(done.stdout, "<b>fork</b>").endswith("too few examples")
    applied = label_studio.call("GET", f"/api/projects/{project}")["label_config"]
    assert applied == stored.replace('"spoon"', f'"spoon" model_score_threshold="{proposed[1]}"', 1)
    assert not any(task["predictions"] for task in label_studio.tasks(project))

    page = browser.new_page()
    page.goto((tmp_path / "out.html").as_uri())
    assert [page.locator(selector).count() for selector in ("polyline", "img", "b")] == [1, 10, 0]
    screenshot(page, "report")
    page.close()


def test_a_coco_file_is_scored_with_masks_and_a_missing_image_is_named(real_backend, tmp_path):
    (tmp_path / "images").mkdir()
    (tmp_path / "images/coffee.jpg").write_bytes((PHOTOS / "coffee.jpg").read_bytes())
    outline = [400, 70, 422, 70, 405, 150, 385, 235, 405, 280, 385, 320, 345, 323, 325, 285, 335, 245, 378, 222]
    coco = {
        "images": [
            {"id": n, "file_name": name, "width": 600, "height": 400}
            for n, name in enumerate(["coffee.jpg", "absent.jpg"])
        ],
        "annotations": [{"image_id": 0, "category_id": 5, "bbox": [324, 64, 102, 262], "segmentation": [outline]}],
        "categories": [{"id": 5, "name": "spoon"}],
    }
    (tmp_path / "instances.json").write_text(json.dumps(coco))

    done = real_backend.run("evaluate", "--coco", tmp_path / "instances.json")

    *_, recall, _, mask_iou = map(float, row(done.stdout, "spoon").split()[1:7])
    assert done.returncode == 1
    assert recall == 1
    assert mask_iou > 0.6
    assert "cannot be read" in row(done.stdout, "absent.jpg")
