"""`samdino import` on real Label Studio, and the way back out."""

import json
import random

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from backend.label_studio.config.templates import label_config
from tests.support.bodies import config
from tests.support.pictures import encoded, heic, photo, stored_with_orientation
from tests.support.released import rectangle, region, released_config

LABELS = ["cat", "dog"]


def write_set(folder, seed, kind):
    """A COCO set of random boxes, polygons or masks, on images of random sizes. Some images have none."""
    chance, images, annotations = random.Random(seed), [], []
    (folder / "images").mkdir(parents=True)
    for number in range(12):
        width, height = chance.randint(20, 90), chance.randint(20, 90)
        photo("cat").resize((width, height)).save(folder / f"images/é {number}.png")
        images.append({"id": number, "file_name": f"é {number}.png", "width": width, "height": height})
        for _ in range(number % 4):
            corners = np.array([(chance.uniform(0, width), chance.uniform(0, height)) for _ in range(5)]).round(2)
            shape = {"bbox": [*corners.min(0), *np.ptp(corners, axis=0)], "segmentation": []}
            if kind == "polygons":
                shape["segmentation"] = [corners.ravel().tolist()]
            elif kind == "masks":
                noise = np.random.default_rng(chance.getrandbits(32)).random((6, 6)) > 0.5
                runs = coco_mask.encode(np.asfortranarray(Image.fromarray(noise).resize((width, height)), "u1"))
                shape = {
                    "bbox": coco_mask.toBbox(runs).tolist(),
                    "segmentation": runs | {"counts": runs["counts"].decode()},
                }
            ids = {"id": len(annotations), "image_id": number, "category_id": chance.randrange(2)}
            annotations.append(ids | shape | {"iscrowd": int(chance.random() < 0.2)})
    categories = [{"id": number, "name": name} for number, name in enumerate(LABELS)]
    (path := folder / "instances.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    return path


def objects(path, *, crowds=True):
    """By file name, as pycocotools reads them."""
    coco = COCO(path)
    return {
        image["file_name"]: [
            (
                coco.cats[one["category_id"]]["name"],
                one["iscrowd"],
                np.round(one["bbox"], 2).tolist(),
                coco.annToMask(one).astype(bool).tobytes() if one["segmentation"] else None,
            )
            for one in coco.imgToAnns[image["id"]]
            if crowds or not one["iscrowd"]
        ]
        for image in coco.imgs.values()
    }


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize(
    ("xml", "kind"),
    [
        (label_config("boxes", LABELS), "boxes"),
        (label_config("polygons", LABELS), "polygons"),
        (label_config("polygons", LABELS), "masks"),
        (label_config("masks", LABELS), "masks"),
        (released_config("Brush"), "masks"),
        (config("BitmaskLabels", LABELS), "masks"),
        (config("VectorLabels", LABELS), "polygons"),
    ],
    ids=["boxes", "polygons", "masks as polygons", "masks", "released", "bitmasks", "vectors"],
)
def test_import_then_export_gives_the_same_objects(label_studio, command, tmp_path, xml, kind, seed):
    path, project = write_set(tmp_path / "in", seed, kind), label_studio.project(xml)

    command("import", "--project", project, "--coco", path)
    command("export", "--project", project, "--format", "coco", "--out", tmp_path / "out")

    assert objects(tmp_path / "out/instances.json") == objects(path)


@pytest.mark.parametrize(("kind", "yolo"), [("boxes", "yolo"), ("masks", "yolo-seg")])
def test_a_split_yolo_set_comes_back_with_its_objects(label_studio, command, tmp_path, kind, yolo):
    path = write_set(tmp_path / "in", 3, kind)
    first, second = (label_studio.project(label_config(kind, labels)) for labels in (LABELS, LABELS[::-1]))
    command("import", "--project", first, "--coco", path)
    command("export", "--project", first, "--format", yolo, "--split", "50/50", "--out", tmp_path / "yolo")

    command("import", "--project", second, "--yolo", tmp_path / "yolo")
    command("export", "--project", second, "--format", "coco", "--out", tmp_path / "out")

    assert objects(tmp_path / "out/instances.json") == objects(path, crowds=False)


def test_running_it_twice_adds_nothing_and_a_persons_work_stays(label_studio, command, tmp_path):
    path, project = write_set(tmp_path, 4, "polygons"), label_studio.project(label_config("polygons", LABELS))
    by_hand = label_studio.upload(project, "é 1.png", (tmp_path / "images/é 1.png").read_bytes())
    label_studio.annotate(by_hand, [])
    label_studio.upload(project, "é 2.png", (tmp_path / "images/é 2.png").read_bytes())

    first = command("import", "--project", project, "--coco", path)
    command("import", "--project", project, "--coco", path, "--as", "predictions")
    tasks = label_studio.tasks(project)
    for options in ([], ["--as", "predictions"]):
        assert (
            "Added 0 tasks. 12 were there already."
            in command("import", "--project", project, "--coco", path, *options).lines
        )

    assert "The labels of an image whose task has another annotation 1 é 1.png" in first.lines
    assert [(len(task["annotations"]), len(task["predictions"])) for task in tasks] == [(1, 1)] * 12
    assert [len(task["annotations"][0]["result"]) for task in tasks[:2]] == [0, 2]
    assert label_studio.tasks(project) == tasks


def test_a_later_annotation_outranks_an_imported_one(label_studio, command, tmp_path):
    project = label_studio.project(label_config("boxes", LABELS))
    command("import", "--project", project, "--coco", write_set(tmp_path / "in", 8, "boxes"))
    label_studio.annotate(label_studio.tasks(project)[1]["id"], [])
    command("export", "--project", project, "--format", "coco", "--out", tmp_path / "out")
    assert objects(tmp_path / "out/instances.json")["é 1.png"] == []


def test_a_projects_own_export_comes_back_to_its_tasks(label_studio, command, tmp_path):
    project = label_studio.project(label_config("boxes", LABELS))
    for data in (stored_with_orientation(photo("cat"), 6), encoded(photo("coffee"), "JPEG")):
        results = region("a", rectangle(1, 2, 30, 40), ("box", "rectangle"), ("label", "labels", "cat"), size_wh=None)
        label_studio.annotate(label_studio.upload(project, "same name.jpg", data), results)
    command("export", "--project", project, "--format", "yolo", "--out", tmp_path)
    done = command("import", "--project", project, "--yolo", tmp_path, "--as", "predictions")
    assert "Added 0 tasks, labelled 2 that were there." in done.lines


def test_imported_predictions_are_what_an_annotator_starts_from(label_studio, command, editor, tmp_path):
    path, project = write_set(tmp_path, 5, "boxes"), label_studio.project(label_config("boxes", LABELS))
    command("import", "--project", project, "--coco", path, "--as", "predictions")
    editor.open(project, label_studio.tasks(project)[3]["id"])
    assert editor.shown_labels() == [label for label, *_ in objects(path)["é 3.png"]]


def test_unknown_labels_are_named_before_anything_is_written(label_studio, command, tmp_path):
    project = label_studio.project(label_config("boxes", ["Cat", "bird"]))
    done = command("import", "--project", project, "--coco", write_set(tmp_path, 6, "boxes"))
    assert "nothing was imported: 'dog'." in done.error
    assert label_studio.call("GET", f"/api/projects/{project}/file-uploads?all=true") == []


def test_labels_for_another_frame_are_not_imported(label_studio, command, tmp_path):
    path, project = write_set(tmp_path, 7, "boxes"), label_studio.project(label_config("boxes", LABELS))
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(file := tmp_path / "images/é 1.png").copy().save(file, exif=exif)
    (tmp_path / "images/é 2.png").unlink()

    done = command("import", "--project", project, "--coco", path)

    assert "2 images were not imported" in done.error
    assert "remove its EXIF orientation" in done.output
    assert len(label_studio.tasks(project)) == 10


def test_a_folder_of_photos_arrives_as_files_that_a_browser_shows(label_studio, command, tmp_path):
    cat, project = photo("cat"), label_studio.project(label_config("polygons", LABELS))
    files = {
        "a.HEIC": heic(cat, 6),
        "b.avif": encoded(cat, "AVIF"),
        "deeper/c.tif": encoded(cat, "TIFF"),
        "deeper/turned.JPEG": stored_with_orientation(cat, 6),
        "empty.jpg": b"",
        "notes.txt": b"hello",
        "._a.jpg": b"a Mac's leftover",
    }
    (tmp_path / "deeper").mkdir()
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)

    done = command("import", "--project", project, "--images", tmp_path)

    suffixes = [task["data"]["image"].rpartition(".")[2] for task in label_studio.tasks(project)]
    assert suffixes == ["jpg", "jpg", "png", "jpg"]
    assert "Not an image, going by its name 1 notes.txt" in done.lines
    assert "empty.jpg is empty, so it is not an image. Replace the file. 1 empty.jpg" in done.lines
