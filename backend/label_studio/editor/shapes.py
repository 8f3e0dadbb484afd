"""The geometry in a result's `value`, for each kind of region that the editor draws on an image."""

import io
import math
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
from PIL import Image

from backend.label_studio.editor import rle
from backend.label_studio.editor.prompts import Geometry
from backend.media.location import read_data_uri
from backend.regions import Region, Size, box_region, mask_region, polygon_region
from model_adapters.geometry.masks import Mask
from model_adapters.geometry.polygons import Ring

# Each kind is known by a key of its value. The result's type does not tell, since stray copies have other types.
_KINDS = {
    "rle": "brush",
    "imageDataURL": "bitmask",
    "points": "polygon",
    "vertices": "vector",
    "radiusX": "ellipse",
    "height": "rectangle",
    "x": "keypoint",
}
_ELLIPSE_VERTICES = 64
_STEPS_PER_CURVE = 16
_MISSING_HANDLE = 0.3  # The editor puts the handle of a plain vertex this far along a curve's chord.


def kind_of(value: dict[str, Any]) -> str | None:
    """None for a value without geometry, such as a text or a choice."""
    return next((kind for key, kind in _KINDS.items() if key in value), None)


def read_shape(label: str, value: dict[str, Any], size_wh: Size) -> Region | None:
    """Gives None for a shape that encloses nothing."""
    match kind_of(value):
        case "brush":
            return mask_region(label, rle.decode(value["rle"], size_wh))
        case "bitmask":
            picture = Image.open(io.BytesIO(read_data_uri(value["imageDataURL"])), formats=["PNG"])
            alpha = picture.convert("RGBA").getchannel("A").resize(size_wh)
            return mask_region(label, Mask.from_array(np.array(alpha) > 127))
        case "polygon":
            return polygon_region(label, [np.array(value["points"], float).reshape(-1, 2) / 100])
        case "vector" if value.get("closed", True):
            return polygon_region(label, [_vector_ring(value["vertices"]) / 100])
        case "ellipse":
            return polygon_region(label, [_ellipse_ring(value, size_wh)])
        case "rectangle":
            geometry = msgspec.convert(value, Geometry, strict=False)
            if not geometry.rotation % 360:
                return box_region(label, geometry.upright_box(size_wh).xyxy)
            region = polygon_region(label, [np.array(geometry.corners(size_wh))])
            return region and replace(region, is_rotated_box=True)
    return None


def _ellipse_ring(value: dict[str, Any], size_wh: Size) -> Ring:
    """In fractions. An ellipse turns clockwise about its centre, in pixels."""
    angles, turn = np.linspace(0, math.tau, _ELLIPSE_VERTICES, endpoint=False), math.radians(value.get("rotation") or 0)
    across, down = np.cos(angles) * value["radiusX"] * size_wh[0], np.sin(angles) * value["radiusY"] * size_wh[1]
    turned = np.column_stack(
        [across * math.cos(turn) - down * math.sin(turn), across * math.sin(turn) + down * math.cos(turn)]
    )
    return (turned / size_wh + (value["x"], value["y"])) / 100


def _vector_ring(vertices: list[dict[str, Any]]) -> Ring:
    """In percent, with each curve as short straight lines."""
    path = _in_path_order(vertices)
    points = []
    for start, end in zip(path, path[1:] + path[:1], strict=True):
        first, last = _point(start), _point(end)
        if not (start.get("isBezier") or end.get("isBezier")):
            points.append(first)
            continue
        reach = (last - first) * _MISSING_HANDLE
        leaving = _point(start["controlPoint2"]) if start.get("isBezier") else first + reach
        arriving = _point(end["controlPoint1"]) if end.get("isBezier") else last - reach
        done = np.linspace(0, 1, _STEPS_PER_CURVE, endpoint=False)[:, None]
        left = 1 - done
        points += list(left**3 * first + 3 * left**2 * done * leaving + 3 * left * done**2 * arriving + done**3 * last)
    return np.reshape(points, (-1, 2))


def _in_path_order(vertices: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Put the vertices in order by the link that each has to the one before.

    If links are missing, the order of the list is kept.
    """
    following = {vertex.get("prevPointId"): vertex for vertex in vertices}
    path = [following.get(None, vertices[0])] if vertices else []
    while path and (vertex := following.pop(path[-1].get("id"), None)) and vertex is not path[0]:
        path.append(vertex)
    return path if len(path) == len(vertices) else vertices


def _point(vertex: dict[str, Any]) -> Ring:
    return np.array([vertex["x"], vertex["y"]], float)
