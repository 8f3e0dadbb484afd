"""COCO, YOLO and VOC: against readers that we did not write, and as people really save them."""

import json
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import supervision
import yaml
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from backend.datasets.coco_reader import read_coco
from backend.datasets.formats import Format
from backend.datasets.sets import Example
from backend.datasets.split import read_split
from backend.datasets.yolo_reader import read_yolo
from backend.errors import InputError
from backend.regions import box_region, mask_region, polygon_region
from model_adapters.geometry.masks import Mask, mask_iou

SIZE, LABELS = (200, 100), ["no", "007", "<café> & co"]
RING = np.hypot(*np.ogrid[-50:50, -140:60]) // 15 == 1
RING[:4, :4] = True  # A second piece, which touches the first pixel.
REGIONS = [
    box_region(LABELS[0], (0.1, 0.2, 0.3, 0.7)),
    polygon_region(LABELS[1], [np.array([(0.3, 0.1), (0.5, 0.1), (0.4, 0.9)])]),
    mask_region(LABELS[2], Mask.from_array(RING)),
]
BOXES = np.array([[20, 20, 60, 70], [60, 10, 100, 90], [0, 0, 170, 80]])
bitmaps = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=24)).filter(np.any)


def write(folder, kind, regions=REGIONS, size_wh=SIZE):
    writer = Format(kind).writer(folder, [""])
    for example in (Example("a b.jpg", size_wh, "", regions, 1), Example("empty.jpg", size_wh, "", [], 2)):
        writer.add(example, [LABELS.index(region.label) for region in example.regions])
        (path := folder / writer.image_path(example)).parent.mkdir(exist_ok=True)
        Image.new("RGB", size_wh).save(path)
    writer.finish(LABELS)
    return folder


def objects(labelled_set):
    return {
        image.path.name: [(one.label, one.box_px(SIZE).round(2).tolist()) for one in image.regions()]
        for image in labelled_set.images
    }


EXPECTED = {"a b.jpg": list(zip(LABELS, BOXES.tolist(), strict=True)), "empty.jpg": []}


@pytest.mark.parametrize("kind", Format)
def test_supervision_loads_each_format(kind, tmp_path):
    write(tmp_path, kind)
    images, load = str(tmp_path / ("JPEGImages" if kind == "voc" else "images")), supervision.DetectionDataset
    if kind == "coco":
        loaded = load.from_coco(images, str(tmp_path / "instances.json"))
    elif kind == "voc":
        loaded = load.from_pascal_voc(images, str(tmp_path / "Annotations"))
    else:
        loaded = load.from_yolo(images, str(tmp_path / "labels"), str(tmp_path / "data.yaml"))

    found = {Path(path).name: detections for path, _, detections in loaded}
    assert len(found["empty.jpg"]) == 0
    assert [loaded.classes[number] for number in found["a b.jpg"].class_id] == LABELS
    assert found["a b.jpg"].xyxy == pytest.approx(BOXES, abs=1.01 if kind in ("voc", "yolo-seg") else 0.01)
    if kind in ("coco", "yolo-seg"):  # supervision draws a polygon's edge and its cuts too.
        assert mask_iou(found["a b.jpg"].mask[2], RING) > (0.999 if kind == "coco" else 0.85)


def test_torchvision_loads_voc_with_pixels_counted_from_one(tmp_path):
    from torchvision.datasets import VOCDetection

    (folder := tmp_path / "VOCdevkit/VOC2012").mkdir(parents=True)
    write(folder, "voc")
    image, target = VOCDetection(tmp_path, image_set="train")[0]
    assert image.size == SIZE
    assert target["annotation"]["object"][0]["bndbox"] == {"xmin": "21", "ymin": "21", "xmax": "60", "ymax": "70"}


@given(bitmaps)
def test_pycocotools_reads_a_mask_exactly_and_so_do_we(array):
    with tempfile.TemporaryDirectory() as folder:
        path = write(Path(folder), "coco", [mask_region("no", Mask.from_array(array))], array.shape[::-1])
        coco = COCO(path / "instances.json")
        (ours,) = read_coco(path / "instances.json").images[0].regions()
    theirs = coco_mask.encode(np.asfortranarray(array, "u1"))

    assert coco.annToRLE(coco.anns[1]) == theirs
    assert coco.anns[1]["area"] == array.sum()
    assert coco.anns[1]["bbox"] == coco_mask.toBbox(theirs).tolist()
    assert np.array_equal(ours.mask.to_array(), array)


@given(bitmaps)
def test_a_mask_comes_back_from_yolo_polygons_pixel_for_pixel(array):
    size_wh = array.shape[::-1]
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), "yolo-seg", [mask_region("no", Mask.from_array(array))], size_wh)
        (back,) = read_yolo(Path(folder)).images[0].regions()
    assert np.array_equal(back.as_mask(size_wh).to_array(), array)


def test_a_crowd_stays_one_in_coco(tmp_path):
    write(tmp_path, "coco", [replace(REGIONS[1], crowd=True)])
    (annotation,) = json.loads((tmp_path / "instances.json").read_bytes())["annotations"]
    assert annotation["iscrowd"] == 1
    assert "counts" in annotation["segmentation"]


def edited_coco(folder, edit):
    path = write(folder, "coco") / "instances.json"
    data = json.loads(path.read_bytes())
    path.write_bytes(edit(data) or json.dumps(data).encode())
    return path


def ids_as_text(data):
    for annotation in data["annotations"]:
        annotation.update(image_id=str(annotation["image_id"]), category_id=float(annotation["category_id"]))
        annotation.update(bbox=list(map(str, annotation["bbox"])), iscrowd="0")
    data["images"][0].update(width="200", height=100.0)


def compressed_mask(data):
    encoded = coco_mask.encode(np.asfortranarray(RING, "u1"))
    data["annotations"][2]["segmentation"]["counts"] = encoded["counts"].decode()


def setting(*path_and_value):
    def edit(data):
        *path, key, value = path_and_value
        for step in path:
            data = data[step]
        data[key] = value

    return edit


@pytest.mark.parametrize(
    "edit",
    [
        lambda data: b"\xef\xbb\xbf\r\n" + json.dumps(data, indent=1).replace("\n", "\r\n").encode() + b"\r\n\r\n",
        lambda data: json.dumps(data, ensure_ascii=False).encode("utf-16"),
        ids_as_text,
        compressed_mask,
        setting("annotations", 1, "bbox", []),
        setting("annotations", 1, "segmentation", [60, 10, 100, 10, 80, 90]),
        setting("annotations", 0, "segmentation", [[]]),
        setting("annotations", 0, "iscrowd", None),
        setting("annotations", 0, "iscrowd", 0.0),
        setting("images", 1, "width", None),
        setting("images", 0, "file_name", "C:\\Users\\me\\set\\a b.jpg"),
        setting("images", 0, "file_name", "images/a b.jpg"),
    ],
    ids=range(12),
)
def test_coco_as_people_save_it_reads_like_the_clean_file(edit, tmp_path):
    labelled_set = read_coco(edited_coco(tmp_path, edit))
    assert objects(labelled_set) == EXPECTED
    assert labelled_set.images[0].path.exists()


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (setting("annotations", 0, "bbox", 2, float("nan")), r"finite number - at `\$.annotations\[0\].bbox\[2\]`"),
        (setting("annotations", 0, "bbox", 0, float("inf")), "finite number"),
        (setting("annotations", 0, "bbox", 0, "-Infinity"), "finite number"),
        (setting("annotations", 1, "segmentation", 0, 3, float("nan")), "finite number"),
        (setting("annotations", 0, "bbox", 3, -5), r"bbox of `\$.annotations\[0\]`"),
        (setting("annotations", 0, "category_id", 9), "category 9, which the file does not list"),
        (setting("annotations", 0, "image_id", "x"), "image x, which the file does not list"),
        (setting("images", 1, "id", "1"), "Two images .* have the id 1"),
        (setting("annotations", 2, "segmentation", "size", [200, 100]), "its image's height and width"),
        (setting("annotations", 2, "segmentation", "counts", [5, 5]), "does not fill its image"),
        (setting("annotations", 2, "segmentation", "counts", "55"), "does not fill its image"),
        (lambda data: json.dumps(data["annotations"]).encode(), "not a COCO file"),
    ],
    ids=range(12),
)
def test_coco_that_cannot_be_trusted_names_the_cause(edit, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        objects(read_coco(edited_coco(tmp_path, edit)))


def test_a_coco_file_cannot_name_an_image_outside_its_folder(tmp_path):
    (tmp_path / "private.jpg").touch()
    (folder := tmp_path / "set").mkdir()

    def edit(data):
        data["images"][0]["file_name"], data["images"][1]["file_name"] = "../private.jpg", str(tmp_path / "private.jpg")

    assert not any(image.path.exists() for image in read_coco(edited_coco(folder, edit)).images)


def test_a_coco_file_without_any_object_is_not_taken_for_negatives(tmp_path):
    assert [image.regions for image in read_coco(edited_coco(tmp_path, setting("annotations", []))).images] == [
        None
    ] * 2


def test_cocos_own_layout_is_found(tmp_path):
    write(tmp_path, "coco")
    (tmp_path / "images").rename(tmp_path / "val2017")
    (tmp_path / "annotations").mkdir()
    path = (tmp_path / "instances.json").rename(tmp_path / "annotations/instances_val2017.json")
    assert read_coco(path).images[0].path == tmp_path / "val2017/a b.jpg"


@pytest.mark.parametrize(
    "retype",
    [
        lambda text: "\ufeff" + text.replace("\n", " \r\n\r\n"),
        lambda text: text.replace(" ", "\t").rstrip(),
        lambda text: text.replace(".", ","),
        lambda text: text.replace("\n", " 0.9\n"),
        lambda text: "# made by hand\n" + "".join(f"{line[0]}.0{line[1:]}" for line in text.splitlines(True)),
    ],
    ids=["Windows", "tabs", "decimal commas", "confidences", "classes as floats"],
)
def test_yolo_as_people_save_it_reads_like_the_clean_set(retype, tmp_path):
    file = write(tmp_path, "yolo") / "labels/a b.txt"
    file.write_bytes(retype(file.read_text()).encode())
    (tmp_path / "labels/empty.txt").unlink()
    assert objects(read_yolo(tmp_path)) == EXPECTED


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("set.yml", "\ufeffnames: [no, 007, <café> & co]\r\n"),
        ("classes.txt", "\ufeffno\r\n007 \r\n<café> & co\r\n\r\n"),
    ],
)
def test_yolo_classes_stay_text_in_either_kind_of_list(name, text, tmp_path):
    (write(tmp_path, "yolo") / "data.yaml").unlink()
    (tmp_path / name).write_bytes(text.encode())
    assert objects(read_yolo(tmp_path)) == EXPECTED


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 0.5 0.5 nan 0.1", "not a fraction"),
        ("0 120 50 30 20", "Divide pixels"),
        ("3 0.5 0.5 0.1 0.1", "class 3, which has no name"),
        ("cat 0.5 0.5 0.1 0.1", "must be numbers"),
        ("0 0.5 0.5", "too short"),
    ],
)
def test_a_bad_yolo_line_is_named_before_anything_is_used(line, cause, tmp_path):
    (write(tmp_path, "yolo") / "labels/empty.txt").write_text(f"\n{line}")
    with pytest.raises(InputError, match=f"Line 2 of .*empty.txt .*{cause}"):
        read_yolo(tmp_path)


def test_a_yolo_part_without_labels_is_not_taken_for_negatives(tmp_path):
    (write(tmp_path, "yolo") / "images/test").mkdir()
    (tmp_path / "images/test/new.jpg").touch()
    (tmp_path / "labels/lost.txt").touch()

    found = read_yolo(tmp_path)

    assert [image.name for image in found.images if image.regions is None] == ["images/test/new.jpg"]
    assert found.left_out == [("labels/lost.txt", "A label file without an image")]


def test_data_yaml_names_each_part_and_class(tmp_path):
    Format.YOLO.writer(tmp_path, ["train", "val", "test"]).finish(LABELS)
    assert yaml.safe_load((tmp_path / "data.yaml").read_bytes()) == {
        **{part: f"images/{part}" for part in ("train", "val", "test")},
        "nc": 3,
        "names": dict(enumerate(LABELS)),
    }


@given(st.integers(1, 10**9), st.integers(0, 99))
def test_any_hundred_tasks_in_a_row_divide_as_asked(first_id, seed):
    parts = Counter(map(read_split("80/10/10", seed).part_of, range(first_id, first_id + 100)))
    assert [parts["train"], parts["val"], parts["test"]] == pytest.approx([80, 10, 10], abs=3)


def test_the_split_of_a_seed_is_the_same_in_every_release():
    def val(seed):
        return [task for task in range(1, 21) if read_split("80/20", seed).part_of(task) == "val"]

    assert val(0) == [4, 7, 12, 20]
    assert val(1) == [3, 8, 13, 16]


@pytest.mark.parametrize("text", ["80", "80/30", "0/100", "a/b", "120/-20", "nan/nan", "70/10/10/10"])
def test_a_split_that_does_not_add_up_is_refused(text):
    with pytest.raises(InputError, match="Try 80/10/10"):
        read_split(text)
