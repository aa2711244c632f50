"""Object features, from the built-in detector or from VinVL's files.

An object is one row: a region vector, x1, y1, x2, y2 as fractions, and a 1. Padding is all zero.
"""

import base64
import json
import os
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from radgloss.datasets.matching import Lookup
from radgloss.engines.graphs import Graph
from radgloss.errors import InputError
from radgloss.networks.specs import ObjectSpec
from radgloss.preprocessing.steps import to_square_rgb
from radgloss.schema import Picture

REGION_WIDTH = 2048


class ObjectSource(Protocol):
    def prepare(self, name: str, picture: Picture) -> np.ndarray:
        """Takes what it needs of one image, while that is decoded."""

    def objects(self, prepared: Sequence[np.ndarray]) -> np.ndarray: ...


class Detected:
    def __init__(self, spec: ObjectSpec, detector: Graph) -> None:
        self._size, self._detector = spec.size, detector

    def prepare(self, name: str, picture: Picture) -> np.ndarray:
        return to_square_rgb(picture.pixels, self._size)

    def objects(self, prepared: Sequence[np.ndarray]) -> np.ndarray:
        return self._detector(pixels=np.stack(prepared))["objects"]


def _floats(text: str | bytes) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text, validate=True), "<f4")


def _extracted(record: bytes, picture: Picture) -> np.ndarray:
    """The extractor's form, whose boxes are in pixels."""
    size = picture.stored_size or picture.pixels.shape[1::-1]
    found = json.loads(record)["objects"]
    rows = [np.append(_floats(each["feature"]), np.divide(each["rect"], size * 2)) for each in found]
    return np.array(rows).reshape(len(found), REGION_WIDTH + 4)


class VinVL:
    """Only each line's place is kept in memory."""

    def __init__(self, spec: ObjectSpec, files: Sequence[str]) -> None:
        self._most, self._files = spec.most, files
        places: dict[str, tuple[str, int]] = {}
        for file in files:
            with open(file, "rb") as lines:
                offset = 0
                for line in lines:
                    if key := line.partition(b"\t")[0].decode("utf-8-sig", "replace").strip():
                        if key in places:
                            raise InputError(f"{file}: repeats the image {key[:100]}")
                        places[key] = file, offset
                    offset += len(line)
        self._places = Lookup(places.items())

    def prepare(self, name: str, picture: Picture) -> np.ndarray:
        if not (place := self._places.get(name) or self._places.get(os.path.basename(name))):
            raise InputError(f"{name}: has no row in {', '.join(self._files)}")
        file, offset = place
        with open(file, "rb") as lines:
            lines.seek(offset)
            fields = lines.readline().strip().split(b"\t")
        try:
            if fields[-1].startswith(b"{"):
                boxes = _extracted(fields[-1], picture)
            else:
                boxes = _floats(fields[2]).reshape(int(fields[1]), REGION_WIDTH + 6)[:, :-2]
            if not np.isfinite(boxes).all():
                raise ValueError("some values are not finite")
        except (ValueError, LookupError, TypeError, OSError, RecursionError) as error:
            raise InputError(f"{file}: the row of {name} does not hold VinVL features ({error})") from None
        padded = np.zeros((self._most, REGION_WIDTH + 5), np.float32)
        padded[: len(boxes), :-1], padded[: len(boxes), -1] = boxes[: self._most], 1
        return padded

    def objects(self, prepared: Sequence[np.ndarray]) -> np.ndarray:
        return np.stack(prepared)
