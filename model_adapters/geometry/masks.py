"""Binary masks as horizontal runs, so that their cost follows an object's outline and not the image's area."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

PixelBox = tuple[int, int, int, int]
"""Left, top, right, bottom. Right and bottom are exclusive."""


@dataclass(frozen=True, eq=False)
class Mask:
    """Run `i` covers `starts[i] <= x < stops[i]` of row `rows[i]`. Runs are in reading order."""

    size_wh: tuple[int, int]
    rows: NDArray[np.intp]
    starts: NDArray[np.intp]
    stops: NDArray[np.intp]

    @classmethod
    def from_array(cls, inside: NDArray[np.bool_]) -> Self:
        rows, columns = _sign_changes(inside)
        return cls((inside.shape[1], inside.shape[0]), rows[::2], columns[::2], columns[1::2])

    @classmethod
    def from_edges(cls, edges: NDArray[np.intp], size_wh: tuple[int, int]) -> Self:
        """`edges` are the first pixel of a stretch inside the mask, the first after it, and so on, in reading order."""
        width = size_wh[0]
        begins, ends = edges.reshape(-1, 2)[edges[1::2] > edges[::2]].T
        # A stretch that runs past the end of a row becomes one run in each row that it touches.
        first_rows = begins // width
        row_counts = (ends - 1) // width - first_rows + 1
        first_runs = np.cumsum(row_counts) - row_counts
        rows = np.repeat(first_rows - first_runs, row_counts) + np.arange(row_counts.sum())
        starts = np.maximum(np.repeat(begins, row_counts) - rows * width, 0)
        stops = np.minimum(np.repeat(ends, row_counts) - rows * width, width)
        return cls(size_wh, rows, starts, stops)

    @classmethod
    def from_logits(cls, grid: NDArray[np.float32], size_wh: tuple[int, int], window: PixelBox | None = None) -> Self:
        """Give the pixels at which the grid, stretched bilinearly over the window, is positive.

        Only the rows are interpolated. Along a row the logits are piecewise linear, so each
        edge is solved for instead of sampled.
        """
        left, top, right, bottom = window or (0, 0, *size_wh)
        width, height = right - left, bottom - top
        cells_y, cells_x = grid.shape
        positive = grid > 0
        used_y, used_x = np.flatnonzero(positive.any(1)), np.flatnonzero(positive.any(0))
        if not len(used_y):
            return cls(size_wh, used_y, used_y, used_y)
        first_x = max(used_x[0] - 1, 0)
        grid = grid[:, first_x : used_x[-1] + 2]

        source_y = np.clip((np.arange(height) + 0.5) * (cells_y / height) - 0.5, 0, cells_y - 1)
        near = np.flatnonzero((source_y > used_y[0] - 1) & (source_y < used_y[-1] + 1))
        above = source_y[near].astype(np.intp)
        lines = np.diff(grid, axis=0, append=grid[-1:])[above]
        lines *= (source_y[near] - above).astype(np.float32)[:, None]
        lines += grid[above]

        line, after = _sign_changes(lines > 0)
        edges = np.where(after == 0, 0, width)
        inner = (after > 0) & (after < lines.shape[1])
        before_value, after_value = lines[line[inner], after[inner] - 1], lines[line[inner], after[inner]]
        crossing = first_x + after[inner] - 1 + before_value / (before_value - after_value)
        edges[inner] = np.clip(np.ceil((crossing + 0.5) * (width / cells_x) - 0.5), 0, width)
        keep = edges[1::2] > edges[::2]
        return cls(size_wh, near[line[::2]][keep] + top, edges[::2][keep] + left, edges[1::2][keep] + left)

    @property
    def area(self) -> int:
        return int((self.stops - self.starts).sum())

    @property
    def bounds(self) -> PixelBox:
        """The tightest box around a mask that is not empty."""
        return int(self.starts.min()), int(self.rows[0]), int(self.stops.max()), int(self.rows[-1]) + 1

    def run_lengths(self, window: PixelBox | None = None) -> NDArray[np.intp]:
        """Lengths of outside, inside, outside... read row by row over a window that holds the mask."""
        left, top, right, bottom = window or (0, 0, *self.size_wh)
        row_offsets = (self.rows - top) * (right - left) - left
        edges = np.column_stack([self.starts + row_offsets, self.stops + row_offsets]).ravel()
        return np.diff(edges, prepend=0, append=(right - left) * (bottom - top))

    def to_array(self, window: PixelBox | None = None) -> NDArray[np.bool_]:
        left, top, right, bottom = window or (0, 0, *self.size_wh)
        lengths = self.run_lengths(window)
        return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(bottom - top, right - left)

    def transposed(self) -> "Mask":
        """The mask, which must not be empty, with its rows as columns."""
        left, top, _, _ = bounds = self.bounds
        part = Mask.from_array(self.to_array(bounds).T)
        return Mask(self.size_wh[::-1], part.rows + left, part.starts + top, part.stops + top)


def mask_iou(first: NDArray[np.bool_], second: NDArray[np.bool_]) -> float:
    union = np.count_nonzero(first | second)
    return float(np.count_nonzero(first & second) / union) if union else 1.0


def _sign_changes(inside: NDArray[np.bool_]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Row and column of every start and stop of a run, in reading order."""
    changes = np.diff(inside, axis=1, prepend=False, append=False)
    return np.divmod(np.flatnonzero(changes), changes.shape[1])
