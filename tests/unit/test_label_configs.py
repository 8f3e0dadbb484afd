"""Reading label configs, choosing outputs, and writing thresholds back."""

import unicodedata
from xml.sax.saxutils import quoteattr

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backend.errors import InputError
from backend.label_studio.config.editing import with_thresholds
from backend.label_studio.config.parsing import parse_config
from backend.label_studio.config.targets import Outputs
from backend.label_studio.config.task_data import fill
from backend.label_studio.config.templates import TemplateName, label_config
from backend.label_studio.editor.typed_text import read_text
from backend.label_studio.protocol import Entry

CLEAN = """<View>
  <Image name="image" value="$image"/>
  <BrushLabels name="mask" toName="image" model_score_threshold="0.4">
    <Label value="café" predicted_values="coffee shop,bistro"/>
    <Label value="猫" model_score_threshold="0.25"/>
  </BrushLabels>
</View>"""


def outputs(controls):
    config = parse_config(
        controls if "<View" in controls else f'<View><Image name="image" value="$image"/>{controls}</View>'
    )
    return Outputs(config, config.sources[0])


def control(tag, name, labels="a", attributes=""):
    return (
        f'<{tag} name="{name}" toName="image" {attributes}>'
        + "".join(f'<Label value="{one}"/>' for one in labels.split(",") if one)
        + f"</{tag}>"
    )


def summary(xml):
    return [
        (query.phrase, query.target.label, query.target.from_name, query.threshold) for query in outputs(xml).queries()
    ]


def test_phrases_labels_and_thresholds_are_read():
    assert summary(CLEAN) == [
        ("coffee shop", "café", "mask", 0.4),
        ("bistro", "café", "mask", 0.4),
        ("猫", "猫", "mask", 0.25),
    ]


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff\n  " + CLEAN + "\n\n",
        '<?xml version="1.0" encoding="ISO-8859-1"?>\n' + CLEAN,
        CLEAN.replace("<Image", '<!-- <Label value="old"/> --><Image'),
        CLEAN.replace("toName", "toname").replace("model_score", "Model_Score").replace("BrushLabels", "Brushlabels"),
        CLEAN.replace('="0.4"', ' = " 0,4 "').replace("0.25", ".25"),
        CLEAN.replace('"$image"', '" $image "').replace('toName="image"', 'toName=" image"'),
        CLEAN.replace("shop,bistro", "shop , Bistro, "),
        CLEAN.replace('"', "'"),
        CLEAN.replace('<Label value="猫"', '<View><Label value="&#29483;"').replace('"0.25"/>', '"0.25"/></View>'),
    ],
)
def test_a_config_as_people_type_it_reads_like_the_clean_one(typed):
    assert summary(typed) == summary(CLEAN)


@pytest.mark.parametrize(
    ("xml", "cause"),
    [
        (
            CLEAN.replace("0.4", "40%"),
            "model_score_threshold='40%' on the brushlabels 'mask' must be a number from 0 to 1",
        ),
        (CLEAN.replace("0.25", "25"), "on the label '猫' must be a number"),
        (CLEAN.replace("model_score_threshold", "model_score_treshold"), "Did you mean model_score_threshold"),
        (CLEAN.replace('name="mask"', 'name="mask" model_skip="maybe"'), "must be true or false"),
        (CLEAN.replace("</BrushLabels>", ""), "not valid XML .mismatched tag: line 7"),
        ('<View><Text name="t" value="$t"/></View>', "no <Image> or <Video>"),
        ('<!DOCTYPE v [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;">]><View>&b;</View>', "DOCTYPE"),
        ("<View>" * 100 + "</View>" * 100, "nests more than 64"),
        ("<View>" + " " * 2_000_000 + "</View>", "larger than 1024 kB"),
        (control("RectangleLabels", "r", ",".join(f"w{n}" for n in range(2001))), "limit is 2000"),
        (control("RectangleLabels", "r", "long " * 60), "over 200 characters"),
    ],
    ids=range(11),
)
def test_a_config_that_cannot_be_used_names_the_cause(xml, cause):
    with pytest.raises(InputError, match=cause):
        summary(xml)


@given(st.text(max_size=60))
def test_any_text_is_read_or_refused_in_our_own_words(text):
    try:
        assert parse_config(f'<View><Image name="i" value="$i"/>{text}</View>').sources[0].name == "i"
    except InputError as error:
        assert "label config" in str(error)


@given(
    st.lists(
        st.text(st.characters(categories=("L", "N", "P", "S")), min_size=1, max_size=12),
        min_size=1,
        max_size=5,
        unique=True,
    ),
    st.sampled_from(TemplateName),
)
def test_any_label_survives_a_template(labels, template):
    found = outputs(label_config(template, labels))
    assert [found.for_label([label]).label for label in labels] == labels


@pytest.mark.parametrize(
    ("controls", "expected"),
    [
        (control("RectangleLabels", "box") + control("BrushLabels", "mask"), "mask"),
        (control("PolygonLabels", "poly") + control("BrushLabels", "mask"), "poly"),
        (control("RectangleLabels", "prompt", attributes='smart="true"') + control("RectangleLabels", "box"), "box"),
        (
            control("RectangleLabels", "prompt", attributes='smartOnly="true"')
            + control("RectangleLabels", "box", attributes='smart="true"'),
            "box",
        ),
        (control("BrushLabels", "mask", "b") + control("RectangleLabels", "box"), "box"),
        (control("Labels", "label") + control("Rectangle", "box", "") + control("Polygon", "poly", ""), "poly"),
    ],
)
def test_clicks_and_pre_annotation_pick_the_same_one_output(controls, expected):
    found = outputs(controls)
    assert found.for_label(["a"]).from_name == expected
    assert [query.target.from_name for query in found.queries() if query.phrase == "a"] == [expected]


def test_a_box_is_answered_in_its_own_control_only_if_there_is_no_other():
    assert (
        outputs(control("RectangleLabels", "one") + control("RectangleLabels", "two")).for_label(["a"], "one").from_name
        == "two"
    )
    assert outputs(control("RectangleLabels", "one")).for_label(["a"], "one").from_name == "one"


def test_model_skip_stops_pre_annotation_and_not_clicks():
    found = outputs(
        control("BrushLabels", "mask", attributes='model_skip="true"')
        + control("RectangleLabels", "box", attributes='smart="true"')
    )
    assert found.queries() == []
    assert found.for_label(["a"]).from_name == "mask"


def test_labels_match_across_case_and_unicode_form_and_keep_the_outputs_spelling():
    found = outputs(control("BrushLabels", "mask", "Café,car,Car"))
    assert found.for_label([unicodedata.normalize("NFD", "CAFÉ ")]).label == "Café"
    assert found.for_label(["Car"]).label == "Car"


def test_a_label_that_the_output_lacks_is_named():
    with pytest.raises(InputError, match="'wheel' is missing from the output control 'mask'"):
        outputs(control("BrushLabels", "mask") + control("RectangleLabels", "box", "wheel")).for_label(["wheel"], "box")


def test_an_unlabelled_point_takes_the_only_label_or_none():
    assert outputs(control("BrushLabels", "mask")).for_label([]).label == "a"
    assert outputs(control("BrushLabels", "mask", "a,b")).for_label([]).label is None


def test_labels_become_plain_phrases():
    found = summary(control("RectangleLabels", "r", "traffic_light,StopSign,St. Bernard,t-shirt,iPhone,???"))
    assert [phrase for phrase, *_ in found] == ["traffic light", "stop sign", "st. bernard", "t-shirt", "iphone"]


def test_labels_may_come_from_the_task():
    config = parse_config(
        '<View><Image name="image" value="$i"/><BrushLabels name="m" toName="image" value="$options"/></View>'
    )
    config = config.for_task({"options": [{"value": "cat"}, {"value": "dog", "alias": "d"}]})
    assert [query.target.label for query in Outputs(config, config.sources[0]).queries()] == ["cat", "d"]


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("$a.b[1]", "y"),
        ("$a.b.0", "x"),
        ("$my key", "spaced"),
        ("https://h/$id.jpg", None),
        ("https://h/$id/x.jpg", "https://h/7/x.jpg"),
    ],
)
def test_data_keys_may_be_nested_or_spliced(template, expected):
    data = {"a": {"b": ["x", "y"]}, "id": 7, "my key": "spaced"}
    if expected:
        assert fill(template, data) == expected
    else:
        with pytest.raises(InputError, match="Its keys are: a, id, my key"):
            fill(template, data)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A Cat", [("cats", "cats")]),
        ("cat. buses\r\npuppy; the boxes,", [("cats", "cats"), ("bus", "bus"), ("puppies", "puppies"), ("box", "box")]),
        ("brown cat_cats", [("brown cat", "cats")]),
        ("coach: bus", [("coach", "bus")]),
        ("red bus with a cat", [("red bus with a cat", "bus")]),
        ("St. Bernard, traffic light", [("st. bernard", "St. Bernard"), ("traffic light", "traffic_light")]),
        ("glasses, glass", [("glasses", "glasses"), ("glass", "glass")]),
        ("knives, cookies", [("knife", "knife"), ("cookie", "cookie")]),
        ("cat box", [("cat box", "box")]),
        ("t-shirt", [("t-shirt", "t-shirt")]),
        (" \n", []),
    ],
)
def test_typed_text_finds_its_labels(text, expected):
    found = outputs(
        control(
            "RectangleLabels",
            "r",
            "cats,bus,puppies,box,St. Bernard,traffic_light,shirt,t-shirt,glass,glasses,knife,cookie",
        )
    )
    queries, complaints = read_text(Entry({"text": ["an earlier submission", text]}), found)
    assert [(query.phrase, query.target.label) for query in queries] == expected
    assert complaints == []


def test_typed_text_without_a_label_takes_the_only_one_or_is_complained_of():
    assert (
        read_text(Entry({"text": ["a truck"]}), outputs(control("RectangleLabels", "r", "car")))[0][0].target.label
        == "car"
    )
    assert (
        "'a truck: <label>'"
        in read_text(Entry({"text": ["a truck"]}), outputs(control("RectangleLabels", "r", "car,wheel")))[1][0]
    )


def test_thresholds_are_written_and_nothing_else_changes():
    xml = "\n" + CLEAN.replace("\n", "\r\n").replace("<Image", '<!-- <Label value="猫"/> --><Image')
    xml = xml.replace("</View>", control("KeyPointLabels", "point", "猫") + "</View>")

    edited = with_thresholds(xml, {"café": 0.3, "猫": 0.125})

    assert edited == xml.replace('bistro"/>', 'bistro" model_score_threshold="0.3"/>').replace('"0.25"', '"0.125"')


@given(st.text(st.sampled_from("a> '\"=/é"), max_size=8), st.integers(1, 999))
def test_a_threshold_lands_on_its_label_whatever_the_other_attributes_hold(hint, thousandths):
    tricky = quoteattr(f'{hint} model_score_threshold="1"')
    xml = CLEAN.replace('value="café"', f'hint={tricky} value="café"')
    assert [row[3] for row in summary(with_thresholds(xml, {"café": thousandths / 1000}))] == [
        thousandths / 1000
    ] * 2 + [0.25]
