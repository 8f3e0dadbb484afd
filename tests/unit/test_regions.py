"""Reading annotations as objects, writing objects as results, and what Label Studio's own export would lose."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from label_studio_sdk.converter import Converter
from label_studio_sdk.converter.brush import encode_rle

from backend.errors import InputError
from backend.label_studio.config.editing import with_labels
from backend.label_studio.config.export_losses import export_losses
from backend.label_studio.config.parsing import parse_config
from backend.label_studio.config.targets import Outputs, Target
from backend.label_studio.config.templates import label_config
from backend.label_studio.editor import rle
from backend.label_studio.editor.regions import read_objects, stored_regions
from backend.label_studio.editor.results import Canvas
from backend.media.location import file_name
from backend.regions import mask_region, polygon_region
from model_adapters.geometry import polygons
from model_adapters.geometry.masks import Mask
from tests.support.released import LABEL_TAGS, UPSTREAM_SAM, brush, rectangle, region, released_config

SIZE = (60, 40)
BLOB = np.zeros(SIZE[::-1], bool)
BLOB[10:30, 6:24] = True
SQUARE = {"points": [[10, 25], [40, 25], [40, 75], [10, 75]]}
POINT = {"x": 20, "y": 50, "width": 0.3}
bitmaps = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=24)).filter(np.any)


def view(*controls):
    return f'<View><Image name="image" value="$image"/>{"".join(controls)}</View>'


def labelled(tag, name="out", attributes=""):
    return f'<{tag} name="{name}" toName="image" {attributes}>{LABEL_TAGS}</{tag}>'


def read(results, xml=None):
    return read_objects(stored_regions(results), xml and parse_config(xml), SIZE)


def boxes(reading):
    return [(one.label, one.box_px(SIZE).round(2).tolist()) for one in reading.regions]


@pytest.mark.parametrize(
    ("output", "control", "geometry"),
    [("Brush", "mask", brush(BLOB)), ("Polygon", "polygon", SQUARE), ("Rectangle", "box", rectangle(10, 25, 30, 50))],
)
def test_the_released_templates_give_their_objects_and_not_their_prompts(output, control, geometry):
    results = region("a", geometry, (control, output.lower()), ("label", "labels", "dog"))
    results += region("b", POINT, ("point", "keypoint"), ("label", "labels", "dog"))
    if output != "Rectangle":
        results += region("c", rectangle(1, 2, 3, 4), ("prompt_box", "rectangle"), ("label", "labels", "cat"))

    assert boxes(read(results, released_config(output))) == [("dog", [6, 10, 24, 30])]


@pytest.mark.parametrize("order", [1, -1], ids=["copy last", "copy first"])
def test_stray_copies_and_prompts_of_the_upstream_config_are_not_objects(order):
    copies = ("tag", "brushlabels", "dog"), ("tag2", "keypointlabels", "cat"), ("tag3", "rectanglelabels", "cat")
    results = region("a", brush(BLOB), *copies[::order])
    results += region("b", POINT, ("tag2", "keypointlabels", "cat"), ("tag", "brushlabels", "cat"))
    results += region("c", rectangle(1, 2, 3, 4), ("tag3", "rectanglelabels", "cat"))
    results += [{"type": "relation", "from_id": "a", "to_id": "c"}]
    results += region("d", {"text": ["cats"]}, ("text", "textarea"))

    reading = read(results, UPSTREAM_SAM)

    assert boxes(reading) == [("dog", [6, 10, 24, 30])]
    assert [reason.split(",")[0] for reason in reading.left_out] == ["A point", "A prompt box"]


def test_a_smart_box_with_a_label_that_no_output_has_is_an_object():
    xml = UPSTREAM_SAM.replace("</RectangleLabels>", '<Label value="sign"/></RectangleLabels>')
    results = region("a", rectangle(10, 25, 30, 50), ("tag3", "rectanglelabels", "sign"))
    assert boxes(read(results, xml)) == [("sign", [6, 10, 24, 30])]


def test_in_a_project_without_labels_the_control_names_the_class():
    results = region("a", rectangle(10, 25, 30, 50), ("crack", "rectangle"))
    assert boxes(read(results, view('<Rectangle name="crack" toName="image"/>'))) == [("crack", [6, 10, 24, 30])]


def test_an_alias_becomes_the_name_that_people_see():
    xml = view(labelled("PolygonLabels").replace('"dog"', '"dog" alias="D"'))
    assert read(region("a", SQUARE, ("out", "polygonlabels", "D")), xml).regions[0].label == "dog"


def test_a_second_label_and_a_missing_one_are_named():
    results = region("a", SQUARE, ("out", "polygonlabels", "cat"), ("label", "labels", "dog"))
    results += region("b", SQUARE, ("out", "polygon"))
    assert read(results).left_out == ["The label 'dog' of a region that is 'cat' first", "A region without a label"]


@pytest.mark.parametrize(
    ("kind", "geometry", "box", "area"),
    [
        ("rectangle", rectangle(50, 25, 20, 50, 90), [10, 10, 30, 22], 240),
        ("rectangle", rectangle(90, -25, 30, 50), [54, 0, 60, 10], 60),
        ("polygon", {"points": [[-50, 50], [50, -50], [50, 50]]}, [0, 0, 30, 20], 600),
        ("ellipse", {"x": 50, "y": 50, "radiusX": 25, "radiusY": 25, "rotation": 90}, [20, 5, 40, 35], 150 * np.pi),
    ],
    ids=["rotated", "past the edge", "clipped", "ellipse"],
)
def test_shapes_keep_their_place_and_area(kind, geometry, box, area):
    (found,) = read(region("a", geometry, ("out", f"{kind}labels", "cat"))).regions
    assert found.box_px(SIZE).tolist() == pytest.approx(box)
    assert found.as_mask(SIZE).area == pytest.approx(area, rel=0.02)


def vertex(name, x, y, previous, **curve):
    return {"id": name, "x": x, "y": y, "prevPointId": previous, "isBezier": bool(curve), **curve}


def test_a_vector_follows_its_links_and_not_the_order_of_its_list():
    vertices = [vertex("a", 10, 25, None), vertex("c", 40, 75, "b"), vertex("b", 40, 25, "a"), vertex("d", 10, 75, "c")]
    (found,) = read(region("a", {"vertices": vertices, "closed": True}, ("out", "vectorlabels", "cat"))).regions
    assert np.array_equal(found.as_mask(SIZE).to_array(), BLOB)


def test_a_vectors_curve_bulges_as_its_handles_say():
    left = vertex("a", 10, 50, None, controlPoint1={"x": 10, "y": 50}, controlPoint2={"x": 10, "y": 10})
    right = vertex("b", 90, 50, "a", controlPoint1={"x": 90, "y": 10}, controlPoint2={"x": 90, "y": 50})
    (found,) = read(region("a", {"vertices": [left, right], "closed": True}, ("out", "vectorlabels", "cat"))).regions
    assert found.box.xyxy == pytest.approx((0.1, 0.2, 0.9, 0.5))


def test_an_open_line_is_left_out():
    vertices = [vertex("a", 10, 25, None), vertex("b", 40, 25, "a"), vertex("c", 40, 75, "b")]
    reading = read(region("a", {"vertices": vertices, "closed": False}, ("out", "vectorlabels", "cat")))
    assert reading.regions == []
    assert reading.left_out == ["A region that encloses nothing, such as an open line"]


@pytest.mark.parametrize("geometry", [{"points": [[1, 2], [3]]}, {"rle": [300]}, {"rle": None}, {"height": "tall"}])
def test_a_malformed_region_is_an_error_in_our_words(geometry):
    with pytest.raises(InputError, match="Draw it again"):
        read(region("a", geometry, ("out", "labels", "cat")))


@given(
    arrays("u1", st.tuples(st.integers(1, 9), st.integers(1, 9), st.just(4)), elements=st.sampled_from([0, 127, 128]))
)
def test_a_brush_with_soft_edges_and_colours_is_read_by_its_alpha(rgba):
    assert np.array_equal(rle.decode(encode_rle(rgba.ravel()), rgba.shape[1::-1]).to_array(), rgba[..., 3] > 127)


@given(st.lists(st.integers(0, 255), min_size=1, max_size=10), st.integers(0, 7))
def test_values_that_the_editor_writes_out_one_by_one_are_read(alphas, first_run):
    values = [0] * 4 * (first_run + 1) + [value for alpha in alphas for value in (9, 200, 9, alpha)]
    run, rest = 4 * (first_run + 1), values[4 * (first_run + 1) :]
    bits = f"{len(values):032b}00111" + "0010001101111111" + f"110{run - 1:08b}{0:08b}" + f"010{len(rest) - 1:08b}"
    stream = np.packbits([int(bit) for bit in bits + "".join(f"{value:08b}" for value in rest)]).tolist()
    assert rle.decode(stream, (len(values) // 4, 1)).to_array()[0].tolist() == [alpha > 127 for alpha in values[3::4]]


@given(bitmaps, st.sampled_from(["brush", "bitmask", "polygon", "vector"]), st.booleans())
def test_a_mask_comes_back_pixel_for_pixel_from_each_kind_of_region(array, shape, crowd):
    size_wh, original = array.shape[::-1], replace(mask_region("cat", Mask.from_array(array)), crowd=crowd)
    results = Canvas(size_wh).region_results(original, Target(shape, "out", "image", "cat", "out"))
    (back,) = read_objects(stored_regions(results), None, size_wh).regions
    assert back.as_mask(size_wh).to_array().tolist() == array.tolist()
    assert back.crowd == crowd


def test_pieces_that_overlap_leave_no_hole_in_one_polygon():
    first = np.array([(0.1, 0.1), (0.6, 0.1), (0.6, 0.6), (0.1, 0.6)])
    pieces = polygon_region("cat", [first, first + 0.3])
    assert polygons.filled([pieces.as_polygon_px(SIZE)], SIZE).area == pieces.as_mask(SIZE).area == 2 * 600 - 96


def test_a_rotated_box_comes_back_as_it_was_where_the_project_has_such_boxes():
    (original,) = read(region("a", rectangle(40, 20, 30, 25, 20), ("out", "rectanglelabels", "cat"))).regions
    (result,) = Canvas(SIZE).region_results(original, Target("rectangle", "out", "image", "cat", "out", rotated=True))
    assert [result["value"][key] for key in ("x", "y", "width", "height", "rotation")] == pytest.approx(
        [40, 20, 30, 25, 20], abs=0.01
    )


def exported_by_label_studio(xml, results, folder):
    """The labels of the objects in its COCO file, from the converter that its button runs."""
    task = {"id": 1, "data": {"image": "a.jpg"}, "annotations": [{"result": results}]}
    (folder / "tasks.json").write_text(json.dumps([task]))
    Converter(xml, str(folder)).convert(str(folder / "tasks.json"), str(folder), "COCO", is_dir=False)
    coco = json.loads((folder / "result.json").read_text())
    names = {category["id"]: category["name"] for category in coco["categories"]}
    return [names[one["category_id"]] for one in coco["annotations"]]


@pytest.mark.parametrize(
    ("xml", "loss"),
    [
        (label_config("polygons", ["cat", "dog"]), None),
        (label_config("boxes", ["cat", "dog"]), None),
        (released_config("Rectangle"), None),
        (view(labelled("RectangleLabels")), None),
        (released_config("Polygon"), "leaves out every region of 'polygon'"),
        (released_config("Brush"), "leaves out every region of 'mask'"),
        (label_config("masks", ["cat", "dog"]), 'reach only "Brush labels to COCO"'),
        (view(labelled("BitmaskLabels")), "cannot write that shape"),
        (view(labelled("VectorLabels")), "cannot write that shape"),
        (view(labelled("PolygonLabels"), labelled("KeyPointLabels", "point")), "takes 'point' for a pose"),
    ],
    ids=range(10),
)
def test_a_config_is_warned_of_exactly_when_label_studio_loses_its_object(xml, loss, tmp_path):
    config = parse_config(xml)
    target = Outputs(config, config.sources[0]).for_label(["dog"])
    results = Canvas(SIZE).region_results(mask_region("dog", Mask.from_array(BLOB)), target)

    is_right = exported_by_label_studio(xml, results, tmp_path) == ["dog"]

    warning = " ".join(export_losses(config))
    assert is_right == (loss is None)
    assert bool(warning) == (loss is not None)
    assert (loss or "") in warning


@pytest.mark.parametrize(
    ("xml", "loss"),
    [
        (view(labelled("Labels", "label"), labelled("PolygonLabels")), "keeps the old label"),
        (view(labelled("PolygonLabels"), labelled("RectangleLabels", "box", 'smart="true"')), "counts a prompt box"),
        (view(labelled("RectangleLabels", attributes='model_obb="true"')), "misplaces the rotated boxes"),
        (view(labelled("PolygonLabels")).replace("value=", "valueList=", 1), "several images"),
    ],
    ids=range(4),
)
def test_losses_that_depend_on_how_people_work_are_warned_of(xml, loss):
    assert loss in " ".join(export_losses(parse_config(xml)))


def test_changing_the_labels_keeps_the_settings_of_those_that_stay():
    xml = label_config("polygons", ["cat", "dog"]).replace('"dog"', '"dog" model_score_threshold="0.5"')
    config = parse_config(with_labels(xml, ["<bird>", "dog"]))
    assert [(label.value, label.threshold) for label in config.control("polygon").labels] == [
        ("<bird>", None),
        ("dog", 0.5),
    ]


@pytest.mark.parametrize(
    ("value", "name"),
    [
        ("/data/upload/3/0a1b2c3d-my_%C3%A9.jpg", "my_é.jpg"),
        ("upload/3/0a1b2c3d-a.jpg", "a.jpg"),
        ("/storage-data/uploaded/?filepath=upload/3/0a1b2c3d-a.jpg", "a.jpg"),
        ("/data/local-files/?d=set%201/a%2Bb.png", "a+b.png"),
        ("s3://bucket/folder/100%25.jpg", "100%25.jpg"),
        ("https://host/20240101-a.jpg?signature=x/y#top", "20240101-a.jpg"),
        ("data:image/png;base64,AAAA", ""),
    ],
)
def test_a_tasks_file_has_its_own_name_back(value, name):
    assert file_name(value) == name
