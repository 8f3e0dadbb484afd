"""The click policy: how a prompt becomes a mask, the same way whatever is cached."""

from collections.abc import Callable, MutableMapping

import numpy as np

from model_adapters.geometry.masks import Mask, PixelBox
from model_adapters.interfaces import SAM_GRID_CELLS, SAM_INPUT_PX, Box, Embedding, Logits, Point, Prompt, Segmenter

ZOOM_FROM_PX = 2048
"""Images with a side this long get a closer look at small objects."""
SMALL_CELLS = 10
"""An object is small if it spans no more than this many cells of SAM's grid each way."""
_ZOOM = 4

LogitsFor = Callable[[PixelBox | None, Prompt], Logits]
"""Gives `refine`'s result on a window of the image, or on all of it, for a prompt in that window's fractions."""


def refine(segmenter: Segmenter, embedding: Embedding, prompt: Prompt, known: MutableMapping[Prompt, Logits]) -> Logits:
    """Decode click by click, feeding each mask into the next. Steps that are not `known` are replayed."""
    steps = _steps(prompt)
    done = next((index for index in range(len(steps), 0, -1) if steps[index - 1] in known), 0)
    logits = known[steps[done - 1]] if done else None
    for step in steps[done:]:
        logits = known[step] = segmenter.decode(embedding, step, logits)
    assert logits is not None
    return logits


def segment(size_wh: tuple[int, int], prompt: Prompt, logits_for: LogitsFor) -> tuple[Mask, float]:
    """Give the object's mask and score. Points must include a positive one."""
    window = zoom_window(size_wh, prompt, logits_for)
    if window and (inside := _within(prompt, window, size_wh)):
        logits = logits_for(window, inside)
        mask = Mask.from_logits(logits.grid, size_wh, window)
        if mask.area and not _is_cut(mask, window):
            return mask, logits.score
    logits = logits_for(None, prompt)
    return Mask.from_logits(logits.grid, size_wh), logits.score


def zoom_window(size_wh: tuple[int, int], prompt: Prompt, logits_for: LogitsFor) -> PixelBox | None:
    """The crop to decode a small object on. It follows from the first click alone, so later clicks reuse it."""
    if max(size_wh) < ZOOM_FROM_PX:
        return None
    if isinstance(prompt, Box):
        corners = np.reshape(prompt.xyxy, (2, 2))
    else:
        first = _steps(prompt)[0]
        assert not isinstance(first, Box)
        mask = Mask.from_array(logits_for(None, first).grid > 0)
        corners = (
            np.reshape(mask.bounds, (2, 2)) / SAM_GRID_CELLS if mask.area else np.array([[first[-1].x, first[-1].y]])
        )
    if np.ptp(corners, axis=0).max() * SAM_GRID_CELLS > SMALL_CELLS:
        return None
    size = np.array(size_wh)
    extent = np.minimum(max(max(size_wh) // _ZOOM, SAM_INPUT_PX), size)
    # Windows lie on a grid of half their size, so that neighbouring objects share an embedding.
    step = extent / 2
    origin = np.clip(np.round((corners.mean(0) * size - step) / step) * step, 0, size - extent).astype(int)
    (left, top), (right, bottom) = origin.tolist(), (origin + extent).tolist()
    return left, top, right, bottom


def _steps(prompt: Prompt) -> list[Prompt]:
    if isinstance(prompt, Box):
        return [prompt]
    first_positive = next(index for index, point in enumerate(prompt) if point.positive)
    return [prompt[: last + 1] for last in range(first_positive, len(prompt))]


def _within(prompt: Prompt, window: PixelBox, size_wh: tuple[int, int]) -> Prompt | None:
    """The prompt in the window's fractions, or None if a click lies outside."""
    left, top, right, bottom = window

    def moved(x: float, y: float) -> tuple[float, float]:
        return (x * size_wh[0] - left) / (right - left), (y * size_wh[1] - top) / (bottom - top)

    if isinstance(prompt, Box):
        return Box(*moved(prompt.left, prompt.top), *moved(prompt.right, prompt.bottom))
    points = tuple(Point(*moved(point.x, point.y), point.positive) for point in prompt)
    return points if all(0 <= point.x <= 1 and 0 <= point.y <= 1 for point in points) else None


def _is_cut(mask: Mask, window: PixelBox) -> bool:
    image_edges = (0, 0, *mask.size_wh)
    return any(edge == cut != end for edge, cut, end in zip(mask.bounds, window, image_edges, strict=True))
