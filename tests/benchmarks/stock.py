"""The baselines: the stock libraries, used as their docs show. These run in a process of their own."""

import time
from functools import cache

import numpy as np
from PIL import Image

from tests.support.processes import OWLVIT


def timed(function, *arguments):
    import torch

    with torch.inference_mode():
        start = time.perf_counter()
        value = function(*arguments)
        return time.perf_counter() - start, value


@cache
def _predictor(checkpoint):
    from tests.support.reference import image_predictor

    return image_predictor(checkpoint)


@cache
def _detector(name):
    from transformers import AutoModelForZeroShotObjectDetection, AutoProcessor

    return AutoProcessor.from_pretrained(name), AutoModelForZeroShotObjectDetection.from_pretrained(name)


def _rle(mask):
    from label_studio_sdk.converter.brush import mask2rle

    return mask2rle((mask > 0).astype(np.uint8) * 255)


def embed(checkpoint, path):
    _predictor(checkpoint).set_image(np.array(Image.open(path).convert("RGB")))


def click(checkpoint, xy):
    masks, scores, _ = _predictor(checkpoint).predict(np.array([xy]), np.array([1]))
    return len(_rle(masks[scores.argmax()]))


def embed_and_click(checkpoint, path, xy):
    embed(checkpoint, path)
    return click(checkpoint, xy)


def refine(checkpoint, points_xy, positives, previous):
    from tests.support import reference

    return reference.click(_predictor(checkpoint), points_xy, positives, previous)


def detect(name, path, text, threshold):
    """Boxes in pixels, scores, and the number of each box's text query."""
    (processor, model), image = _detector(name), Image.open(path).convert("RGB")
    output = model(**processor(images=image, text=text, return_tensors="pt"))
    (found,) = processor.post_process_grounded_object_detection(
        output, threshold=threshold, target_sizes=[image.size[::-1]]
    )
    return found["boxes"].numpy(), found["scores"].numpy(), found["labels"].numpy() if name == OWLVIT else None


def preannotate(checkpoint, path, labels, threshold):
    boxes, *_ = detect(OWLVIT, path, [[f"a photo of a {label}" for label in labels]], threshold)
    if len(boxes):
        embed(checkpoint, path)
        masks = _predictor(checkpoint).predict(box=boxes, multimask_output=False)[0]
        for mask in masks.reshape(-1, *masks.shape[-2:]):
            _rle(mask)
    return len(boxes)


@cache
def video_predictor(checkpoint):
    from tests.support import reference

    return reference.video_predictor(checkpoint)


def load_video_predictor(checkpoint):
    video_predictor(checkpoint)


def track(checkpoint, frames_folder, box_xyxy):
    predictor = video_predictor(checkpoint)
    state = predictor.init_state(str(frames_folder))
    predictor.add_new_points_or_box(state, 0, 1, box=np.array(box_xyxy))
    return [logits[0, 0].numpy() > 0 for *_, logits in predictor.propagate_in_video(state)]


def convert_brushes(label_config, tasks_file, folder):
    """What the button "Brush labels to COCO" runs. It copies no image."""
    from label_studio_sdk.converter import Converter

    Converter(label_config, str(folder), download_resources=False).convert(
        str(tasks_file), str(folder), "BRUSH_TO_COCO", is_dir=False
    )


def download(urls, folder):
    """As the converter does for its formats with images."""
    from label_studio_sdk._extensions.label_studio_tools.core.utils.io import get_local_path

    for url in urls:
        get_local_path(url, cache_dir=str(folder), hostname="http://127.0.0.1:1", access_token="unused")
