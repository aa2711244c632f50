"""Drawn pictures from outside the domain, so that every model has some."""

import cv2
import numpy as np
from numpy.random import Generator

from radgloss.cases.sources import Source
from radgloss.datasets.examples import Example
from radgloss.training.augmentation.marks import random_text

_SIDE = 256


def _colour(random: Generator) -> list[int]:
    return random.integers(0, 256, 3).tolist()


def _canvas(random: Generator) -> np.ndarray:
    return np.full(
        (_SIDE, _SIDE, 3), [(255, 255, 255), (0, 0, 0), _colour(random)][random.choice([0, 0, 1, 2])], np.uint8
    )


def _noise(random: Generator) -> np.ndarray:
    cells = int(random.choice([2, 3, 6, 16, 48, 128, 256]))
    blocky = cv2.INTER_NEAREST if random.random() < 0.3 else cv2.INTER_CUBIC
    return cv2.resize(random.integers(0, 256, (cells, cells, 3), np.uint8), (_SIDE, _SIDE), interpolation=blocky)


def _page(random: Generator) -> np.ndarray:
    page, pitch = _canvas(random), int(random.integers(8, 36))
    for top in range(pitch, _SIDE, pitch):
        ink = (255 - page[0, 0]).tolist()
        cv2.putText(page, random_text(random, 60), (6, top), cv2.FONT_HERSHEY_SIMPLEX, pitch / 34, ink, 1, cv2.LINE_AA)
    return page


def _chart(random: Generator) -> np.ndarray:
    chart = _canvas(random)
    cv2.polylines(chart, [np.array([[20, 10], [20, 236], [246, 236]])], False, (255 - chart[0, 0]).tolist())
    places = np.linspace(30, 236, random.integers(4, 16)).astype(int)
    for _ in range(random.integers(1, 4)):
        points, colour = np.column_stack([places, random.integers(20, 230, len(places))]), _colour(random)
        if random.random() < 0.6:
            cv2.polylines(chart, [points], False, colour, 2, cv2.LINE_AA)
        else:
            for left, top in points.tolist():
                cv2.rectangle(chart, (left, top), (left + 120 // len(places), 236), colour, -1)
    return chart


def _shapes(random: Generator) -> np.ndarray:
    drawing = _canvas(random)
    for _ in range(random.integers(2, 20)):
        corners = random.integers(0, _SIDE, (int(random.integers(3, 6)), 2))
        if random.random() < 0.5:
            cv2.fillPoly(drawing, [corners], _colour(random), cv2.LINE_AA)
        else:
            cv2.rectangle(
                drawing, corners[0].tolist(), corners[1].tolist(), _colour(random), int(random.choice([-1, 2]))
            )
    return drawing


def drawn(count: int) -> list[Example]:
    random, examples = np.random.default_rng(0), []
    for number in range(count):
        pixels = (_noise, _page, _chart, _shapes)[number % 4](random)
        content = cv2.imencode(".png", pixels[..., 0] if random.random() < 0.5 else pixels)[1].tobytes()
        examples.append(
            Example(f"drawn-{number}", Source(f"drawn-{number}", None, content), group="drawn", off_topic=True)
        )
    return examples
