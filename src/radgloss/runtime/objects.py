"""Object features, from the built-in detector or from VinVL's files.

An object is one row: a region vector, x1, y1, x2, y2 as fractions, and a 1. Padding is all zero.
"""

import base64
import json
import os
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from PIL import Image

from radgloss.errors import InputError
from radgloss.images.preprocessing import to_square_rgb
from radgloss.images.sources import Source, without_image_extension
from radgloss.networks.specs import ObjectSpec
from radgloss.runtime.graphs import Graph

REGION_WIDTH = 2048


class ObjectSource(Protocol):
    def prepare(self, source: Source, pixels: np.ndarray) -> np.ndarray:
        """Takes what it needs of one image, while that is decoded."""

    def objects(self, prepared: Sequence[np.ndarray]) -> np.ndarray: ...


class Detected:
    def __init__(self, spec: ObjectSpec, detector: Graph) -> None:
        self._size, self._detector = spec.size, detector

    def prepare(self, source: Source, pixels: np.ndarray) -> np.ndarray:
        return to_square_rgb(pixels, self._size)

    def objects(self, prepared: Sequence[np.ndarray]) -> np.ndarray:
        return self._detector(pixels=np.stack(prepared))["objects"]


def _floats(text: str | bytes) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text, validate=True), "<f4")


def _extracted(record: bytes, source: Source) -> np.ndarray:
    """The extractor's form, whose boxes are in pixels."""
    with source.open() as file:
        size = Image.open(file).size
    found = json.loads(record)["objects"]
    rows = [np.append(_floats(each["feature"]), np.divide(each["rect"], size * 2)) for each in found]
    return np.array(rows).reshape(len(found), REGION_WIDTH + 4)


def _key(id_: str) -> str:
    return without_image_extension(os.path.basename(id_))


class VinVL:
    """Only each line's place is kept in memory."""

    def __init__(self, spec: ObjectSpec, files: Sequence[str]) -> None:
        self._most, self._files = spec.most, files
        self._places: dict[str, tuple[str, int]] = {}
        for file in files:
            with open(file, "rb") as lines:
                offset = 0
                for line in lines:
                    if key := _key(line.partition(b"\t")[0].decode("utf-8-sig", "replace").strip()):
                        if key in self._places:
                            raise InputError(f"{file}: repeats the image {key[:100]}")
                        self._places[key] = file, offset
                    offset += len(line)

    def read(self, source: Source) -> np.ndarray:
        if (key := _key(source.id)) not in self._places:
            raise InputError(f"{source.label}: has no row in {', '.join(self._files)}")
        file, offset = self._places[key]
        with open(file, "rb") as lines:
            lines.seek(offset)
            fields = lines.readline().strip().split(b"\t")
        try:
            if fields[-1].startswith(b"{"):
                boxes = _extracted(fields[-1], source)
            else:
                boxes = _floats(fields[2]).reshape(int(fields[1]), REGION_WIDTH + 6)[:, :-2]
            if not np.isfinite(boxes).all():
                raise ValueError("some values are not finite")
        except (ValueError, LookupError, TypeError, OSError, RecursionError) as error:
            raise InputError(f"{file}: the row of {key} does not hold VinVL features ({error})") from None
        padded = np.zeros((self._most, REGION_WIDTH + 5), np.float32)
        padded[: len(boxes), :-1], padded[: len(boxes), -1] = boxes[: self._most], 1
        return padded

    def prepare(self, source: Source, pixels: np.ndarray) -> np.ndarray:
        return self.read(source)

    def objects(self, prepared: Sequence[np.ndarray]) -> np.ndarray:
        return np.stack(prepared)
