"""Masks and boxes as the results that the editor draws."""

import base64
import io
import math
import secrets
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from backend.label_studio.config.targets import Target
from backend.label_studio.editor import rle
from backend.label_studio.editor.regions import CROWD_NOTE
from backend.label_studio.protocol import Result
from backend.regions import Region
from model_adapters.geometry import outlines
from model_adapters.geometry.masks import Mask
from model_adapters.geometry.polygons import Ring
from model_adapters.interfaces import Box


@dataclass(frozen=True)
class Canvas:
    """The image that results are drawn on."""

    size_wh: tuple[int, int]
    item_index: int | None = None

    def mask_results(self, mask: Mask, target: Target, score: float) -> list[Result]:
        """A model's mask. As a polygon it is simplified and cleaned, so that a person can edit it."""
        if not mask.area:
            return []
        if target.shape in ("brush", "bitmask"):
            value = _mask_value(mask, target)
        elif target.shape == "rectangle":
            value = self._rectangle_value(outlines.rectangle(mask, rotated=target.rotated))
        else:
            value = self._outline_value(outlines.polygon(mask, target.polygon_detail), target, decimals=4)
        return self._results(value, target, score)

    def box_results(self, box: Box, target: Target, score: float) -> list[Result]:
        return self._results(box_value(box), target, score)

    def region_results(self, region: Region, target: Target) -> list[Result]:
        """A labelled object, as exactly as the target's shape can hold it. Gives none if it covers no pixel."""
        if target.shape in ("brush", "bitmask"):
            if not (mask := region.as_mask(self.size_wh)).area:
                return []
            value = _mask_value(mask, target)
        elif target.shape != "rectangle":
            value = self._outline_value(region.as_polygon_px(self.size_wh), target, decimals=9)
        elif target.rotated and not region.is_upright_box:
            value = self._rectangle_value(outlines.turned_rectangle(region.as_polygon_px(self.size_wh)))
        else:
            value = box_value(region.box)
        note = {"meta": {"text": [CROWD_NOTE]}} if region.crowd else {}
        return [result | note for result in self._results(value, target, region.score)]

    def _rectangle_value(self, corners_px: Ring) -> dict[str, Any]:
        corners = corners_px.astype(float)
        x, y = (corners[0] / self.size_wh * 100).tolist()
        across, down = corners[1] - corners[0], corners[3] - corners[0]
        width, height = math.hypot(*across) / self.size_wh[0] * 100, math.hypot(*down) / self.size_wh[1] * 100
        rotation = math.degrees(math.atan2(across[1], across[0])) % 360
        return {"x": x, "y": y, "width": min(width, 100), "height": min(height, 100), "rotation": rotation}

    def _outline_value(self, ring_px: Ring, target: Target, decimals: int) -> dict[str, Any]:
        points = (ring_px.astype(float) / self.size_wh * 100).clip(0, 100).round(decimals).tolist()
        if target.shape == "polygon":
            return {"points": points, "closed": True}
        ids = [new_id() for _ in points]
        vertices = [
            {"id": own, "x": x, "y": y, "isBezier": False, "prevPointId": previous}
            for (x, y), own, previous in zip(points, ids, [None, *ids], strict=False)
        ]
        return {"vertices": vertices, "closed": True}

    def _results(self, geometry: dict[str, Any], target: Target, score: float) -> list[Result]:
        common = {
            "id": new_id(),
            "to_name": target.to_name,
            "original_width": self.size_wh[0],
            "original_height": self.size_wh[1],
            "image_rotation": 0,
            "score": score,
        }
        if self.item_index is not None:
            common["item_index"] = self.item_index

        def result(from_name: str, kind: str, *, labelled: bool) -> Result:
            names = [target.label] if target.label else []
            labels = {kind: names} if labelled else {}
            return {**common, "from_name": from_name, "type": kind, "value": geometry | labels}

        if target.labels_name == target.from_name:
            return [result(target.from_name, f"{target.shape}labels", labelled=True)]
        bare = result(target.from_name, target.shape, labelled=False)
        return [bare, result(target.labels_name, "labels", labelled=True)] if target.labels_name else [bare]


def box_value(box: Box) -> dict[str, float]:
    width, height = box.right - box.left, box.bottom - box.top
    return {"x": box.left * 100, "y": box.top * 100, "width": width * 100, "height": height * 100, "rotation": 0}


def new_id() -> str:
    return secrets.token_hex(5)


def _mask_value(mask: Mask, target: Target) -> dict[str, Any]:
    if target.shape == "brush":
        return {"format": "rle", "rle": rle.encode(mask)}
    return {"imageDataURL": _transparent_png(mask)}


def _transparent_png(mask: Mask) -> str:
    image = Image.fromarray(mask.to_array().view(np.uint8))
    image.putpalette([0, 0, 0, 0, 0, 0])
    png = io.BytesIO()
    image.save(png, "PNG", transparency=0, bits=1, compress_level=1)
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
