"""`samdino export` on real Label Studio, with no backend running."""

import json
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from backend.label_studio.config.templates import label_config
from tests.support.pictures import encoded, photo, stored_with_orientation
from tests.support.processes import SAMDINO, Process, environment, wait_for
from tests.support.released import UPSTREAM_SAM, brush, rectangle, region, released_config

BOXES = label_config("boxes", ["cat", "dog"])
PICTURE = photo("cat").resize((60, 40))
JPEG = encoded(PICTURE, "JPEG")


def box(label, x=10, **options):
    return region("a", rectangle(x, 25, 30, 50), ("box", "rectangle"), ("label", "labels", label), **options)


@pytest.fixture
def export(command, tmp_path):
    def run(project, *options, kind="coco"):
        return command("export", "--project", project, "--format", kind, "--out", tmp_path / "set", *options)

    return run


def labels_by_file(folder):
    coco = COCO(folder / "instances.json")
    return {
        image["file_name"]: [coco.cats[one["category_id"]]["name"] for one in coco.imgToAnns[image["id"]]]
        for image in coco.imgs.values()
    }


def test_one_annotation_speaks_for_each_task(label_studio, media, export, tmp_path):
    project, names = label_studio.project(BOXES), ["latest", "truth", "skipped", "draft", "negative", "predicted"]
    tasks = dict(zip(names, label_studio.add_tasks(project, [{"image": media.add(f"{n}.jpg", JPEG)} for n in names])))  # noqa: B905
    for name in ("latest", "truth"):
        label_studio.annotate(tasks[name], box("cat"), ground_truth=name == "truth")
        label_studio.annotate(tasks[name], box("dog"))
    for name in ("latest", "skipped"):
        label_studio.annotate(tasks[name], box("cat"), was_cancelled=True)
    label_studio.call("POST", f"/api/tasks/{tasks['draft']}/drafts", {"result": box("cat")})
    label_studio.annotate(tasks["negative"], [])
    for name in ("negative", "skipped", "predicted"):
        label_studio.call("POST", "/api/predictions", {"task": tasks[name], "result": box("dog", score=0.5)})
    annotated = {"latest.jpg": ["dog"], "truth.jpg": ["cat"], "negative.jpg": []}

    done = export(project)
    assert labels_by_file(tmp_path / "set") == annotated
    assert {"cat 1", "dog 1", "Without objects 1", f"A skipped task 1 {tasks['skipped']}"} <= done.lines

    export(project, "--predictions")
    assert labels_by_file(tmp_path / "set") == annotated | {"predicted.jpg": ["dog"]}

    only_truth = {"filter": "filter:tasks:id", "operator": "equal", "type": "Number", "value": tasks["truth"]}
    view = {"project": project, "data": {"filters": {"conjunction": "and", "items": [only_truth]}}}
    export(project, "--view", label_studio.call("POST", "/api/dm/views", view)["id"])
    assert labels_by_file(tmp_path / "set") == {"truth.jpg": ["cat"]}
    assert [path.name for path in (tmp_path / "set/images").iterdir()] == ["truth.jpg"]
    assert "has no view 999999" in export(project, "--view", 999999).error


@pytest.mark.parametrize(
    ("xml", "controls"),
    [
        (released_config("Brush"), [("mask", "brush"), ("label", "labels", "dog")]),
        (UPSTREAM_SAM, [("tag", "brushlabels", "dog"), ("tag2", "keypointlabels", "cat")]),
    ],
    ids=["released", "upstream"],
)
def test_a_mask_on_a_turned_photo_arrives_exactly_and_fits_its_pixels(label_studio, export, tmp_path, xml, controls):
    mask = np.random.default_rng(0).random((40, 60)) > 0.6
    project = label_studio.project(xml)
    task = label_studio.upload(project, "turned.png", stored_with_orientation(PICTURE, 6, "PNG"))
    label_studio.annotate(task, region("a", brush(mask), *controls))

    export(project)

    coco = COCO(tmp_path / "set/instances.json")
    assert labels_by_file(tmp_path / "set") == {"turned.png": ["dog"]}
    assert np.array_equal(coco.annToMask(coco.anns[1]), mask)
    assert np.array_equal(Image.open(tmp_path / "set/images/turned.png"), PICTURE)


def test_names_neither_collide_nor_leave_the_folder(label_studio, media, export, tmp_path):
    media.otherwise, project = JPEG, label_studio.project(BOXES)
    paths = [
        "1/a.jpg",
        "2/a.jpg",
        "3/A.png",
        "..%2F..%2F..%2Fout.jpg",
        "..%5C..%5Cb.jpg",
        "%2E%2E",
        "é" * 300,
        "c%0A.jpg",
    ]
    tasks = [{"data": {"image": f"{media.url}/{path}"}} for path in paths]
    tasks.append({"data": {"image": f"{media.url}/x"}, "meta": {"file": str(tmp_path / "meta.jpg")}})
    ids = label_studio.add_tasks(project, [task | {"annotations": [{"result": box("cat")}]} for task in tasks])

    export(project, kind="yolo")

    stems = ["a", f"a-{ids[1]}", f"A-{ids[2]}", "out", "b", f"task-{ids[5]}", "é" * 100, "c_", "meta"]
    files = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.*") if ".samdino" not in path.parts}
    assert files == {"set/data.yaml", *(f"set/images/{s}.jpg" for s in stems), *(f"set/labels/{s}.txt" for s in stems)}


def test_each_image_of_a_list_is_an_image_of_the_set(label_studio, media, export, tmp_path):
    project = label_studio.project(BOXES.replace('value="$image"', 'valueList="$images"'))
    (task,) = label_studio.add_tasks(project, [{"images": [media.add(f"{n}.jpg", JPEG) for n in "ab"]}])
    label_studio.annotate(task, box("dog", item_index=1))
    export(project)
    assert labels_by_file(tmp_path / "set") == {"a.jpg": [], "b.jpg": ["dog"]}


def test_a_task_stays_in_its_part_as_the_project_grows(label_studio, media, export, tmp_path):
    media.otherwise, project, parts = JPEG, label_studio.project(BOXES), []
    for start in (0, 20):
        images = [{"image": f"{media.url}/{number}.jpg"} for number in range(start, start + 20)]
        label_studio.add_tasks(project, [{"data": data, "annotations": [{"result": box("cat")}]} for data in images])
        export(project, "--split", "60/20/20")
        parts.append({path.name: path.parent.parent.name for path in (tmp_path / "set").glob("*/images/*")})

    assert parts[0].items() < parts[1].items()
    assert set(parts[0].values()) == {"train", "val", "test"}
    assert set(labels_by_file(tmp_path / "set/val")) == {name for name, part in parts[1].items() if part == "val"}
    assert len(media.requests) == 40


def test_what_fails_is_named_and_the_rest_is_written(label_studio, media, export, tmp_path):
    project = label_studio.project(BOXES)
    files = {"good": JPEG, "gone": None, "other": encoded(PICTURE.resize((40, 60))), "cut": JPEG[:-200]}
    ids = label_studio.add_tasks(
        project,
        [{"data": {"image": media.add(n, file)}, "annotations": [{"result": box("cat")}]} for n, file in files.items()],
    )

    done = export(project)

    assert "lacks the 3 tasks that failed" in done.error
    assert labels_by_file(tmp_path / "set") == {"good.jpg": ["cat"]}
    listed = (tmp_path / "set/left-out.txt").read_text().splitlines()
    for line, task, cause in zip(listed, ids[1:], ["HTTP 404", "labelled at 60x40", "cut short"], strict=True):
        assert line.startswith(f"Task {task} failed")
        assert cause in line
        assert cause in done.output


def test_an_outage_of_the_images_server_leaves_the_old_set(label_studio, media, export, tmp_path):
    project = label_studio.project(BOXES)
    files = {"old.jpg": JPEG, "new.jpg": JPEG, "down.jpg": lambda handler: handler.reply(503)}
    old, *others = label_studio.add_tasks(project, [{"image": media.add(n, file)} for n, file in files.items()])
    label_studio.annotate(old, box("cat"))
    export(project)
    for task in others:
        label_studio.annotate(task, box("cat"))

    assert "no new set was written" in export(project).error
    assert set(labels_by_file(tmp_path / "set")) == {"old.jpg"}
    export(project, "--skip-unreachable")
    assert set(labels_by_file(tmp_path / "set")) == {"old.jpg", "new.jpg"}
    assert media.count("new.jpg") == 1


def test_a_click_that_was_never_accepted_does_not_make_a_negative(label_studio, export):
    project = label_studio.project(BOXES)
    point = region("a", {"x": 5, "y": 5, "width": 1}, ("point", "keypoint"))
    label_studio.annotate(label_studio.upload(project, "a.jpg", JPEG), point)
    assert "which is not a true negative" in export(project).output


def test_a_new_yolo_export_drops_the_trainers_cache_and_never_its_images(label_studio, export, tmp_path):
    project = label_studio.project(BOXES)
    label_studio.annotate(label_studio.upload(project, "a.jpg", JPEG), box("cat"))
    export(project, kind="yolo")
    (tmp_path / "set/labels.cache").touch()

    export(project, kind="yolo")

    assert "--no-images would remove" in export(project, "--no-images", kind="yolo").error
    assert {path.name for path in (tmp_path / "set").iterdir()} == {".samdino", "data.yaml", "images", "labels"}


def test_without_images_nothing_is_fetched_for_a_task_that_gives_its_size(label_studio, media, export, tmp_path):
    project = label_studio.project(BOXES)
    label_studio.annotate(*label_studio.add_tasks(project, [{"image": media.add("a.png", JPEG)}]), box("cat"))
    (tmp_path / "set/images").mkdir(parents=True)
    (tmp_path / "set/images/a.png").write_bytes(b"the user's own copy")
    export(project, "--no-images")
    assert labels_by_file(tmp_path / "set") == {"a.png": ["cat"]}
    assert media.requests == []


def test_a_project_without_annotations_writes_no_set(label_studio, export, tmp_path):
    project = label_studio.project(BOXES)
    label_studio.upload(project, "a.jpg", JPEG)
    assert "Submit some annotations" in export(project).error
    assert [path.name for path in (tmp_path / "set").iterdir()] == [".samdino"]


def test_killed_half_way_it_leaves_no_set_and_resumes_without_torch(label_studio, media, tmp_path):
    project, released = label_studio.project(BOXES), threading.Event()
    urls = [media.add(f"{number}.jpg", JPEG) for number in range(5)]
    urls.append(media.add("slow.jpg", lambda handler: released.wait(60) and handler.reply(200, JPEG)))
    label_studio.add_tasks(project, [{"data": {"image": url}, "annotations": [{"result": box("cat")}]} for url in urls])
    arguments = ["export", "--project", str(project), "--format", "coco", "--out", str(tmp_path)]
    with Process([*SAMDINO, *arguments], **label_studio.variables) as first:
        wait_for(lambda: len(list(tmp_path.glob(".samdino/images/*.json"))) == 5)
        first.stop(signal.SIGKILL)
    assert [path.name for path in tmp_path.iterdir()] == [".samdino"]
    released.set()

    without_torch = "import sys; sys.modules['torch'] = None; from backend.cli.main import main; main()"
    subprocess.run(
        [sys.executable, "-c", without_torch, *arguments], env=environment(**label_studio.variables), check=True
    )

    assert len(json.loads((tmp_path / "instances.json").read_bytes())["annotations"]) == 6
    assert [media.count(f"{number}.jpg") for number in range(5)] == [1] * 5
