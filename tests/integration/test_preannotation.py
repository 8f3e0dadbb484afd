"""Predicts without a context, and typed text, on real weights."""

import json

import numpy as np
import pytest
from PIL import Image

from backend.label_studio.editor.regions import read_regions
from model_adapters.geometry.boxes import ious
from tests.support.bodies import config, recorded, request
from tests.support.pictures import data_uri, encoded, heic, photo
from tests.support.processes import MODELS_VERSION

COFFEE = data_uri(photo("coffee"))
BOXES = config("RectangleLabels", ["Cup", "tea_spoon", "St. Bernard"])


def labels(results):
    return sorted({region.label for region in read_regions(results)})


def test_the_projects_labels_are_found_and_spelled_as_it_spells_them(real_backend):
    (prediction,) = real_backend.post(request(COFFEE, label_config=BOXES)).json()["results"]
    assert prediction["model_version"] == real_backend.version_for(BOXES)
    assert prediction["model_version"].startswith(f"{MODELS_VERSION}:")
    assert labels(prediction["result"]) == ["Cup", "tea_spoon"]
    assert all(len(one["value"]["rectanglelabels"]) == 1 and 0 < one["score"] <= 1 for one in prediction["result"])
    cup = next(region for region in read_regions(prediction["result"]) if region.label == "Cup")
    assert ious(np.array(cup.box.xyxy), np.array([0.29, 0.04, 0.68, 0.75])) > 0.5  # The usual bar for a match.


@pytest.mark.parametrize("output", ["BrushLabels", "PolygonLabels"])
def test_masks_are_made_from_the_boxes_one_for_each_object(real_backend, output):
    also_boxes = '<RectangleLabels name="box" toName="image"><Label value="spoon"/></RectangleLabels>'
    (spoon,) = read_regions(
        real_backend.results(
            request(COFFEE, label_config=config(output, ["spoon"], 'model_score_threshold="0.3"', also_boxes))
        )
    )
    assert spoon.mask.to_array()[288, 363]
    assert not spoon.mask.to_array()[140, 290]


def test_predicted_values_and_a_labels_own_threshold_are_honoured(real_backend):
    xml = BOXES.replace('"St. Bernard"', '"tableware" predicted_values="fork,spoon"', 1).replace(
        '"Cup"', '"Cup" model_score_threshold="0.99"', 1
    )
    assert labels(
        real_backend.results(
            request(COFFEE, label_config=xml.replace('"tea_spoon"', '"tea_spoon" model_skip="true"', 1))
        )
    ) == ["tableware"]


def test_300_labels_work(real_backend):
    many = config("RectangleLabels", [*(f"bird species {n}" for n in range(299)), "spoon"])
    assert "spoon" in labels(real_backend.results(request(COFFEE, label_config=many)))


def test_no_objects_is_an_empty_prediction_and_a_bad_image_is_none(real_backend, media):
    blank, broken = (
        media.add("blank.png", encoded(Image.new("RGB", (300, 300), "grey"))),
        media.add("broken.png", b"not an image"),
    )
    reply = real_backend.post(
        request([blank, broken, f"{media.url}/absent.png", "file:///a.png", COFFEE], label_config=BOXES)
    ).json()

    assert reply["results"][0]["result"] == []
    assert reply["results"][1:4] == [[], [], []]
    assert reply["results"][4]["result"]
    assert sorted(error["task"] for error in reply["errors"]) == [2, 3, 4]


def test_each_image_of_a_list_gets_its_own_regions(real_backend):
    body = request(
        COFFEE,
        label_config=config("RectangleLabels", ["spoon", "cat"]).replace('value="$image"', 'valueList="$shot.all"'),
    )
    body["tasks"][0]["data"] = {"shot": {"all": [data_uri(photo("cat")), COFFEE]}}
    assert {(region.image[1], region.label) for region in read_regions(real_backend.results(body))} == {
        (0, "cat"),
        (1, "spoon"),
    }


def test_tiles_find_what_the_whole_image_is_too_coarse_for(real_backend, media):
    table = Image.new("RGB", (3000, 1000), "grey")
    table.paste(photo("coffee").resize((240, 160)), (2200, 600))
    url = media.add("table.jpg", encoded(table, "JPEG"))

    def best(attributes):
        found = read_regions(
            real_backend.results(request(url, label_config=config("RectangleLabels", ["spoon"], attributes)))
        )
        return max(
            (one.score for one in found if one.box.left > 2200 / 3000 and one.box.right < 2440 / 3000), default=0
        )

    assert best('model_tile_size="640"') > best("") + 0.05


@pytest.mark.parametrize("name", ["predict-open-task", "predict-retrieve-batch"])
def test_a_recorded_predict_gets_one_prediction_for_each_task(backend, media, name):
    body = json.loads(
        json.dumps(recorded(name)).replace(
            "https://media.example.com/truck.jpg", media.add("a.png", encoded(photo("cat")))
        )
    )
    assert [one["model_version"] for one in backend.post(body).json()["results"]] == [
        backend.version_for(body["label_config"])
    ] * len(body["tasks"])


@pytest.mark.parametrize(
    ("name", "expected"), [("textarea", ["car"]), ("textarea-several-lines", ["wheel"]), ("textarea-with-choice", None)]
)
def test_recorded_text_is_detected_under_its_label(real_backend, name, expected):
    """The recorded words are swapped for things in our photo. `window` and `third` name no label."""
    text = (
        json.dumps(recorded(f"interactive-{name}"))
        .replace("a truck", "a cup")
        .replace("wheel\\nwindow", "spoon\\nwindow")
    )
    body = json.loads(text)
    body["label_config"] = (
        body["label_config"]
        .replace('"car"', '"car" predicted_values="cup"')
        .replace('"wheel"', '"wheel" predicted_values="spoon"')
    )
    body["tasks"][0]["data"]["image"] = COFFEE
    if expected:
        assert labels(real_backend.results(body)) == expected
    else:
        assert "'third' names no label (car, wheel)" in real_backend.post(body).json()["error"]


def test_the_layout_of_label_studios_own_grounding_dino_config_works(real_backend):
    both = "".join(
        f'<{tag} name="{name}" toName="image"><Label value="cats"/><Label value="house"/></{tag}>'
        for tag, name in [("RectangleLabels", "label"), ("BrushLabels", "label2")]
    )
    xml = (
        f'<View><Image name="image" value="$image"/><View><TextArea name="prompt" toName="image"/></View>{both}</View>'
    )
    typed = {"id": "t", "from_name": "prompt", "to_name": "image", "type": "textarea", "value": {"text": ["cat_cats"]}}
    results = real_backend.results(request(data_uri(photo("cat")), [typed], xml))
    assert [(one["from_name"], one["value"]["brushlabels"]) for one in results] == [("label2", ["cats"])]


def test_the_predict_command_prints_and_draws(real_backend, tmp_path):
    (tmp_path / "cat.heic").write_bytes(heic(photo("cat")))
    done = real_backend.run(
        "predict", tmp_path / "cat.heic", tmp_path / "absent.jpg", "--labels", "cat", "--overlay", tmp_path / "out"
    )

    assert done.returncode == 1
    assert "absent.jpg cannot be read" in done.stderr
    assert any(line.startswith("cat ") for line in done.stdout.splitlines())
    drawn = Image.open(tmp_path / "out/cat.overlay.png")
    assert drawn.size == photo("cat").size
    assert drawn.getpixel((200, 150)) != photo("cat").getpixel((200, 150))
