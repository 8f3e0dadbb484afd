"""Both detectors against transformers' own processing, and the choice between them."""

import io
import os
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoModelForZeroShotObjectDetection, AutoProcessor

from model_adapters import loading
from model_adapters.errors import HubRefusedError, ModelError
from model_adapters.geometry.suppression import one_box_per_object
from model_adapters.grounding_dino.detector import captions
from model_adapters.hub import locate
from model_adapters.names import DEFAULT_DETECTOR
from model_adapters.runtime.devices import REFERENCE, Placement
from tests.support.pictures import photo
from tests.support.processes import OWLVIT, SAM
from tests.support.random_dino import tokenizer

AWKWARD = ["traffic light", "St. Bernard", "shirt", "t-shirt", "what?", "café"]


def rows(detections, size_wh):
    return np.array([[one.score, *np.multiply(one.box.xyxy, size_wh * 2)] for one in detections])


def test_a_caption_is_what_the_tokenizer_makes_of_the_documented_prompt():
    words = tokenizer()
    (caption,) = captions(words, AWKWARD, 256)
    assert caption.token_ids == words("traffic light. st bernard. shirt. t-shirt. what. café.").input_ids
    assert [words.decode(caption.token_ids[span]) for span in caption.spans] == [
        "traffic light",
        "st bernard",
        "shirt",
        "t - shirt",
        "what",
        "cafe",
    ]


def test_each_box_takes_the_label_whose_own_tokens_score_best_among_300(loader, random_dino):
    detector, words = loader.detector(str(random_dino), REFERENCE), tokenizer()
    phrases = [*(f"thing number {n}" for n in range(294)), *AWKWARD]
    lengths = []

    def made_up(pixel_values, input_ids):
        """Box 0 likes the `t` of `t-shirt` and, less, any `shirt`. Box 1 likes `bernard`. Box 2 likes full stops."""
        tokens = words.convert_ids_to_tokens(input_ids[0])
        lengths.append(len(tokens))
        likes = [{"t": 3.0, "shirt": 1.0}, {"bernard": 2.0}, {".": 5.0}]
        return SimpleNamespace(
            logits=torch.tensor([[[like.get(token, -9.0) for token in tokens] for like in likes]]),
            pred_boxes=torch.full((1, 3, 4), 0.5),
        )

    made_up.config, detector.model = detector.model.config, made_up
    found = detector.detect(photo("cat"), phrases, 0.5)

    assert [(phrases[one.phrase], round(one.score, 3)) for one in found] == [("t-shirt", 0.953), ("St. Bernard", 0.881)]
    assert len(lengths) > 1
    assert max(lengths) <= 256


@pytest.mark.parametrize("kind", ["dino", "owlvit"])
def test_scores_and_boxes_are_those_of_stock_transformers(loader, random_dino, kind):
    # On the coffee photo two of the random model's proposals tie to within rounding, and their order decides scores.
    name, image = (str(random_dino), photo("astronaut")) if kind == "dino" else (OWLVIT, photo("coffee"))
    processor, model = (
        AutoProcessor.from_pretrained(locate(name)),
        AutoModelForZeroShotObjectDetection.from_pretrained(locate(name)),
    )
    inputs = processor(
        images=image,
        text="cup. tea spoon." if kind == "dino" else [["a photo of a cup", "a photo of a tea spoon"]],
        return_tensors="pt",
    )
    with torch.inference_mode():
        output = model(**inputs)
        if kind == "dino":  # Trained weights give separators no score, and random ones do.
            output.logits[..., [0, 2, 5, 6]] = -torch.inf
        (stock,) = processor.post_process_grounded_object_detection(
            output, threshold=0.02, target_sizes=[image.size[::-1]]
        )

    ours = rows(loader.detector(name, REFERENCE).detect(image, ["cup", "tea spoon"], 0.02), image.size)

    assert len(ours) >= 5
    assert ours[:, 0] == pytest.approx(stock["scores"].numpy(), abs=2e-3)
    assert ours[:, 1:] == pytest.approx(stock["boxes"].numpy(), abs=0.5)


@pytest.mark.parametrize("kind", ["dino", "owlvit"])
def test_detectors_run_in_bf16(loader, random_dino, kind):
    detector = loader.detector(str(random_dino) if kind == "dino" else OWLVIT, REFERENCE)
    exact = max(one.score for one in detector.detect(photo("cat"), ["cat"], 0))
    detector.placement = Placement("cpu", "bf16")
    half = max(one.score for one in detector.detect(photo("cat"), ["cat"], 0))
    assert 0 < abs(half - exact) < 0.1


def test_grounding_dino_gives_the_published_result_on_the_two_cats(loader):
    try:
        locate(DEFAULT_DETECTOR)
    except ModelError as error:
        (pytest.fail if os.environ.get("REQUIRE_GROUNDING_DINO") else pytest.skip)(
            f"its weights cannot be had here: {error}"
        )
    try:
        image = Image.open(
            io.BytesIO(httpx.get("http://images.cocodataset.org/val2017/000000039769.jpg").raise_for_status().content)
        )
    except httpx.HTTPError as error:
        (pytest.fail if os.environ.get("REQUIRE_GROUNDING_DINO") else pytest.skip)(
            f"the photo cannot be had here: {error}"
        )

    found = one_box_per_object(
        loader.detector(DEFAULT_DETECTOR, REFERENCE).detect(image, ["a cat", "a remote control"], 0.4), [0, 1]
    )
    found.sort(key=lambda one: one.box.left)

    assert [one.phrase for one in found] == [0, 1, 0]
    assert rows(found, image.size)[:, 0] == pytest.approx([0.4381, 0.4776, 0.4785], abs=0.01)
    assert rows(found, image.size)[:, 1:] == pytest.approx(
        np.array([[12.3, 51.9, 316.9, 472.4], [38.6, 70.0, 176.8, 118.2], [344.7, 23.1, 637.2, 374.3]]), abs=2
    )


@pytest.fixture
def hub(media, monkeypatch):
    """Makes the hub answer for the default detector, which no cache holds, in a given way."""
    from huggingface_hub import snapshot_download

    monkeypatch.setattr(loading, "DEFAULT_DETECTOR", "owner/default")
    monkeypatch.setattr(
        "model_adapters.hub.snapshot_download",
        lambda name, **options: snapshot_download(
            name, endpoint=media.url if name.startswith("owner/") else None, **options
        ),
    )

    def answer(status):
        media.add(
            "api/models/owner/default/revision/main",
            lambda handler: handler.reply(status) if status else handler.connection.close(),
        )

    return answer


@pytest.mark.parametrize("status", [403, 404])
def test_a_refused_default_falls_back_to_owlvit_and_says_so(hub, status, tmp_path, caplog):
    hub(status)
    assert loading.Loader("test", tmp_path).detector(None, REFERENCE).name == OWLVIT
    assert [record.levelname for record in caplog.records if OWLVIT in record.message] == ["WARNING"]


def test_a_hub_that_does_not_answer_causes_no_fallback_unless_it_refused_before(hub, tmp_path):
    loader = loading.Loader("test", tmp_path)
    hub(None)
    with pytest.raises(ModelError, match="could not be downloaded"):
        loader.detector(None, REFERENCE)
    hub(403)
    loader.detector(None, REFERENCE)
    hub(None)
    assert loader.detector(None, REFERENCE).name == OWLVIT


def test_a_named_detector_never_falls_back(hub, loader):
    hub(403)
    with pytest.raises(HubRefusedError, match="refused owner/default"):
        loader.detector("owner/default", REFERENCE)


def test_the_wrong_kind_of_model_or_folder_is_explained(loader, tmp_path):
    with pytest.raises(ModelError, match="must be one of: grounding-dino, owlvit"):
        loader.detector(SAM, REFERENCE)
    with pytest.raises(ModelError, match="cannot be read as a SAM 2 model"):
        loader.segmenter(OWLVIT, REFERENCE)
    with pytest.raises(ModelError, match="cannot be read as a detector"):
        loader.detector(str(tmp_path), REFERENCE)
    with pytest.raises(ModelError, match="neither a folder nor a hub name"):
        loader.detector(str(tmp_path / "absent"), REFERENCE)


def test_owlvit_computes_an_images_features_once_for_any_phrases(loader):
    detector, passes = loader.detector(OWLVIT, REFERENCE), []
    detector.model.owlvit.vision_model.register_forward_hook(lambda *_: passes.append(1))

    first = detector.detect(photo("coffee"), ["spoon"], 0.1)
    detector.detect(photo("coffee"), ["cup"], 0.1)

    assert detector.detect(photo("coffee"), ["spoon"], 0.1) == first
    assert detector.detect(photo("cat"), ["spoon"], 0.1) != first
    assert len(passes) == 2
