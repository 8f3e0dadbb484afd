"""Which changes make a project's predictions stale."""

import pytest

from backend.preannotation.identity import identity_of, is_ours
from model_adapters.names import ModelName, ModelPair

MODELS = ModelPair(ModelName.of("owner/detector"), ModelName.of("owner/segmenter"))
CAT, DOG = '<Label value="cat"/>', '<Label value="dog" background="red"/>'
IMAGE = '<Image name="image" value="$image"/>'
CONFIG = f'<View>{IMAGE}<PolygonLabels name="out" toName="image">{CAT}{DOG}</PolygonLabels></View>'
FROM_DATA = f'<View>{IMAGE}<Labels name="l" toName="image" value="$labels"/><Polygon name="out" toName="image"/></View>'


def version(config=CONFIG, models=MODELS):
    return identity_of(config, models).version


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"cat"', '"kitten"'),
        ('"cat"', '"Cat"'),
        (CAT, ""),
        (CAT, f'{CAT}<Label value="cow"/>'),
        ('"cat"', '"cat" alias="c"'),
        ('"cat"', '"cat" predicted_values="lion"'),
        ('"cat"', '"cat" model_score_threshold="0.5"'),
        ('"cat"', '"cat" model_skip="true"'),
        ('name="out"', 'name="out" model_score_threshold="0.5"'),
        ('name="out"', 'name="out" model_tile_size="512"'),
        ('name="out"', 'name="out" model_polygon_detail="2"'),
        ('name="out"', 'name="other"'),
        ("PolygonLabels", "BrushLabels"),
        ("$image", "$thumbnail"),
    ],
)
def test_a_change_to_what_is_predicted_changes_the_version(old, new):
    assert version(CONFIG.replace(old, new)) != version()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"red"', '"blue"'),
        ('"cat"', '"cat" hotkey="c" hint="Any cat"'),
        (CAT + DOG, DOG + CAT),
        (CAT, f"\n  <!-- pets -->\n  {CAT}\r\n"),
        (IMAGE, f'<Header value="Pets"/><View style="display: flex">{IMAGE}</View>'),
        ('value="$image"', 'value="$image" zoom="true" width="50%"'),
        ('name="out"', 'name="out" strokeWidth="3" showInline="false"'),
        (IMAGE, f'{IMAGE}<Choices name="weather" toName="image"><Choice value="sun"/></Choices>'),
        (IMAGE, f'{IMAGE}<KeyPoint name="point" toName="image" smart="true"/>'),
    ],
)
def test_colour_and_layout_do_not_change_the_version(old, new):
    assert version(CONFIG.replace(old, new)) == version()


@pytest.mark.parametrize(
    ("old", "new"), [("$labels", "$kinds"), ("Polygon", "Brush"), ('name="l"', 'name="l" model_score_threshold="0.5"')]
)
def test_settings_count_also_where_the_labels_come_from_the_tasks(old, new):
    assert version(FROM_DATA.replace(old, new)) != version(FROM_DATA)


def test_a_model_of_the_same_name_from_another_owner_changes_the_version():
    assert version(models=ModelPair(ModelName.of("other/detector"), MODELS.segmenter)) != version()


def test_local_weights_count_by_their_content_and_not_by_their_place(tmp_path):
    def version_with(place, weights):
        (folder := tmp_path / place / "trained").mkdir(parents=True, exist_ok=True)
        (folder / "model.safetensors").write_bytes(weights)
        return version(models=ModelPair(ModelName.of(str(folder)), MODELS.segmenter))

    first = version_with("here", b"first")

    assert version_with("there", b"first") == first
    assert version_with("here", b"again") != first


@pytest.mark.parametrize("ours", ["samdino:grounding-dino-tiny+sam2.1-hiera-tiny", version()])
def test_the_versions_of_every_release_are_ours(ours):
    assert is_ours(ours)


@pytest.mark.parametrize("theirs", [None, "", "imported", "samdino", "not-samdino:a+b"])
def test_other_versions_are_not_ours(theirs):
    assert not is_ours(theirs)
