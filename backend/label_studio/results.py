"""Masks and boxes as the results that the editor draws."""

import base64
import io
import math
import secrets
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from backend.label_studio import rle
from backend.label_studio.protocol import Result
from backend.label_studio.targets import Target
from model_adapters import outlines
from model_adapters.interfaces import Box
from model_adapters.masks import Mask


@dataclass(frozen=True)
class Canvas:
    """The image that results are drawn on."""

    size_wh: tuple[int, int]
    item_index: int | None = None

    def mask_results(self, mask: Mask, target: Target, score: float) -> list[Result]:
        return self._results(self._geometry(mask, target), target, score) if mask.area else []

    def box_results(self, box: Box, target: Target, score: float) -> list[Result]:
        return self._results(box_value(box), target, score)

    def _geometry(self, mask: Mask, target: Target) -> dict[str, Any]:
        if target.shape == "brush":
            return {"format": "rle", "rle": rle.encode(mask)}
        if target.shape == "bitmask":
            return {"imageDataURL": _transparent_png(mask)}
        if target.shape == "rectangle":
            corners = outlines.rectangle(mask, rotated=target.rotated).astype(float)
            (x, y), across, down = (
                (corners[0] / self.size_wh * 100).tolist(),
                corners[1] - corners[0],
                corners[3] - corners[0],
            )
            width, height = math.hypot(*across) / self.size_wh[0] * 100, math.hypot(*down) / self.size_wh[1] * 100
            rotation = math.degrees(math.atan2(across[1], across[0])) % 360
            return {"x": x, "y": y, "width": min(width, 100), "height": min(height, 100), "rotation": rotation}
        points = (
            (outlines.polygon(mask, target.polygon_detail).astype(float) / self.size_wh * 100)
            .clip(0, 100)
            .round(4)
            .tolist()
        )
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
            labels = {kind: [target.label] if target.label else []} if labelled else {}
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


def _transparent_png(mask: Mask) -> str:
    image = Image.fromarray(mask.to_array().view(np.uint8))
    image.putpalette([0, 0, 0, 0, 0, 0])
    png = io.BytesIO()
    image.save(png, "PNG", transparency=0, bits=1, compress_level=1)
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
