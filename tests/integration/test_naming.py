"""Clicks that come without a label, as those of the polygons and masks templates do."""

from backend.label_studio.config.templates import label_config
from backend.label_studio.editor.regions import read_regions
from tests.support.bodies import request
from tests.support.pictures import data_uri, disc, encoded, photo


def unlabelled(**value):
    return [{"id": "prompt", "from_name": "point", "to_name": "image", "type": "keypoint", "value": value}]


def names(real_backend, body):
    return [region.label for region in read_regions(real_backend.results(body))]


def test_the_detector_names_each_object_from_one_detection(real_backend, media):
    url, xml = media.add("coffee.jpg", encoded(photo("coffee"))), label_config("polygons", ["cat", "spoon", "saucer"])
    prompts = [{"x": 20, "y": 70}, {"x": 60, "y": 72}, {"x": 53, "y": 16, "width": 18, "height": 66}]

    assert [names(real_backend, request(url, unlabelled(**one), xml)) for one in prompts] == [
        ["saucer"],
        ["spoon"],
        ["spoon"],
    ]
    assert media.count("coffee.jpg") == 2  # Once for each lane.


def test_what_the_detector_does_not_know_takes_the_label_last_used(real_backend):
    body = request(data_uri(disc()[0]), unlabelled(x=50, y=50), label_config("masks", ["giraffe", "piano", "bus"]))
    assert names(real_backend, body) == ["giraffe"]

    used = [{"value": {"brushlabels": [label], "rle": [0]}} for label in ("bus", "piano")]
    body["tasks"][0]["drafts"] = [{"result": [*used, {"value": {"x": 50, "y": 50}}]}]
    assert names(real_backend, body) == ["piano"]


def test_a_box_that_answers_a_box_takes_its_place(real_backend):
    body = request(data_uri(disc()[0]), unlabelled(x=30, y=25, width=40, height=50), label_config("boxes", ["ball"]))
    assert {result["id"] for result in real_backend.results(body)} == {"prompt"}
