"""Splits a compound figure at its gutters."""

from itertools import pairwise

import numpy as np

from radgloss.preprocessing.borders import Box, inside_white_border, to_grey

_WHITE, _DARK = 225, 190
_RINGING = 3  # pixels
_EVEN = 16  # the most that grey levels vary along a gutter
_STRAY_SHARE = 0.02  # of a gutter's length may be crossed by letters
_LEAST_SHARE = 0.12  # of the figure's side, for a panel
_LEAST_SIDE = 32
_MOST_PANELS = 36


def _runs(is_content: np.ndarray) -> list[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(is_content, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _has_straight_edge(panel: np.ndarray, column: int) -> bool:
    """Bright anatomy, such as a spine, fades out. A panel's edge is dark along most of its length."""
    near = panel[:, column - 1 : column + 2].min(1)
    return bool((near < _WHITE).sum() > 0.8 * (panel.min(1) < _DARK).sum() and (near < _DARK).mean() > 0.25)


def _are_panels(grey: np.ndarray, runs: list[tuple[int, int]]) -> bool:
    parts = [grey[:, start:end] for start, end in runs]
    gutters = (grey[:, end:start] for (_, end), (start, _) in pairwise(runs))
    return len(runs) > 1 and all(
        np.median(gutter) < _DARK / 2 or _has_straight_edge(left, -_RINGING) or _has_straight_edge(right, _RINGING)
        for gutter, (left, right) in zip(gutters, pairwise(parts), strict=True)
    )


def _columns(grey: np.ndarray, least: float) -> list[tuple[int, int]]:
    """A gutter that is not white may be a scan's own background, so its panels must be squarish and alike."""
    low, high = np.quantile(grey[:: max(1, len(grey) // 200)], [_STRAY_SHARE, 1 - _STRAY_SHARE], 0, method="nearest")
    by_white, by_any = (
        [
            (start, end)
            for start, end in _runs(is_content)
            if end - start >= least and np.ptp(grey[:, start:end]) > _EVEN
        ]
        for is_content in (low < _WHITE, high - low > _EVEN)
    )
    if _are_panels(grey, by_white):
        return by_white
    widths = [end - start for start, end in by_any]
    return by_any if _are_panels(grey, by_any) and min(widths) > max(0.4 * len(grey), 0.5 * max(widths)) else []


def _split(grey: np.ndarray, box: Box) -> list[Box]:
    own, (least_height, least_width) = box.crop(grey), np.maximum(_LEAST_SIDE, np.multiply(grey.shape, _LEAST_SHARE))
    parts = [box._replace(top=box.top + start, bottom=box.top + end) for start, end in _columns(own.T, least_height)]
    parts = parts or [
        box._replace(left=box.left + start, right=box.left + end) for start, end in _columns(own, least_width)
    ]
    return [panel for part in parts for panel in _split(grey, part)] or [box]


def find_panels(pixels: np.ndarray) -> list[Box]:
    """In reading order. A figure of one panel gives none."""
    panels = _split(grey := to_grey(pixels), Box(0, 0, *grey.shape[::-1]))
    panels = [Box(*np.add(inside_white_border(each.crop(grey)), each[:2] * 2).tolist()) for each in panels]
    return panels if 1 < len(panels) <= _MOST_PANELS else []
