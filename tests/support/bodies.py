"""Requests as Label Studio sends them, and masks out of the replies."""

import json
from pathlib import Path
from uuid import uuid4
from xml.sax.saxutils import quoteattr

import numpy as np
from label_studio_sdk.converter.brush import decode_rle

from backend.label_studio.editor.regions import read_regions

RECORDED = Path(__file__).parents[1] / "fixtures/requests"


def recorded(name):
    return json.loads((RECORDED / f"{name}.json").read_text("utf-8"))


def config(output="BrushLabels", labels=("thing",), attributes="", extra=""):
    tags = "".join(f"<Label value={quoteattr(label)}/>" for label in labels)
    return (
        f'<View><Image name="image" value="$image"/><{output} name="out" toName="image" {attributes}>{tags}</{output}>'
        f'<KeyPointLabels name="point" toName="image" smart="true">{tags}</KeyPointLabels>{extra}</View>'
    )


def point(x, y, size_wh=None, label="thing", positive=True):
    return _entry("keypointlabels", {"x": x, "y": y, "width": 0.3}, size_wh, label) | {"is_positive": positive}


def box(x, y, width, height, size_wh=None, label="thing"):
    return _entry("rectanglelabels", {"x": x, "y": y, "width": width, "height": height, "rotation": 0}, size_wh, label)


def _entry(kind, value, size_wh, label):
    size = {"original_width": size_wh[0], "original_height": size_wh[1]} if size_wh else {}
    return {
        "id": uuid4().hex[:10],
        "from_name": "point",
        "to_name": "image",
        "type": kind,
        "value": value | {kind: [label]},
        **size,
    }


def request(images, entries=None, label_config=None, project="999999.1700000000"):
    urls = [images] if isinstance(images, str) else images
    return {
        "tasks": [{"id": number, "data": {"image": url}} for number, url in enumerate(urls, 1)],
        "project": project,
        "label_config": label_config or config(),
        "params": {"login": None, "password": None, "context": None if entries is None else {"result": entries}},
    }


def brush_pixels(result):
    """Decoded by Label Studio's own SDK."""
    return (
        np.reshape(decode_rle(result["value"]["rle"]), (result["original_height"], result["original_width"], 4))[..., 3]
        > 0
    )


def pixels(results):
    """The mask of the one region in these results."""
    (region,) = read_regions(results)
    return region.mask.to_array()
