"""Changes an image as archives and journals differ, and changes its labels to stay true."""

import re
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from radgloss.datasets.examples import Example
from radgloss.ontology.attributes import ONTOLOGY
from radgloss.preprocessing.previews import shrunk
from radgloss.training.augmentation.marks import as_rgb, with_arrows, with_calipers, with_text
from radgloss.training.augmentation.nuclear import pet_from_ct, restyled

_LONGEST_SIDE = 352
_LIMBS = {"arm", "elbow", "hand", "leg", "knee", "foot"}
_SIDE = re.compile(r"\b(left|right)\b", re.IGNORECASE)


def _crop(pixels: np.ndarray, random: Generator) -> np.ndarray:
    share = random.uniform(0.7, 1)
    height, width = (max(1, min(side, round(side * share * random.uniform(0.9, 1.1)))) for side in pixels.shape[:2])
    top, left = random.integers(pixels.shape[0] - height + 1), random.integers(pixels.shape[1] - width + 1)
    return pixels[top : top + height, left : left + width]


def _tilt(pixels: np.ndarray, random: Generator) -> np.ndarray:
    height, width = pixels.shape[:2]
    turn = cv2.getRotationMatrix2D((width / 2, height / 2), random.uniform(-12, 12), 1)
    return cv2.warpAffine(pixels, turn, (width, height), borderMode=cv2.BORDER_REPLICATE)


def _gamma(pixels: np.ndarray, random: Generator) -> np.ndarray:
    return cv2.LUT(pixels, (255 * np.linspace(0, 1, 256) ** np.exp(random.normal(0, 0.25))).round().astype(np.uint8))


def _window(pixels: np.ndarray, random: Generator) -> np.ndarray:
    low, high = random.uniform(0, 70), random.uniform(150, 255)
    return cv2.LUT(pixels, np.interp(np.arange(256), [low, high], [0, 255]).round().astype(np.uint8))


def _margins(pixels: np.ndarray, random: Generator) -> np.ndarray:
    rows, columns = (round(side * random.uniform(0, 0.3)) for side in pixels.shape[:2])
    shade = random.choice([0, 0, random.uniform(0, 90)])
    return cv2.copyMakeBorder(pixels, rows, rows, columns, columns, cv2.BORDER_CONSTANT, value=(shade,) * 3)


def _lose_detail(pixels: np.ndarray, random: Generator) -> np.ndarray:
    small = shrunk(pixels, random.uniform(64, 224))
    encoded = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(40, 96))])[1]
    return cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED)


def _tint(pixels: np.ndarray, random: Generator) -> np.ndarray:
    curves = 255 * np.linspace(0, 1, 256)[:, None, None] ** np.exp(random.normal(0, 0.2, 3))
    return cv2.LUT(as_rgb(pixels), curves.round().astype(np.uint8))


def _recolour(pixels: np.ndarray, random: Generator) -> np.ndarray:
    """For off-topic pictures, of which a corpus has few kinds."""
    pixels = as_rgb(pixels)
    return np.ascontiguousarray(pixels[..., random.integers(3) if random.random() < 0.4 else random.permutation(3)])


_ANY_IMAGE = ((_crop, 0.7), (_tilt, 0.25), (_gamma, 0.7), (_window, 0.2), (_tint, 0.06))
_MARKS = {"arrows": (with_arrows, 0.1), "measurements": (with_calipers, 0.04), "text": (with_text, 0.12)}


def _reoriented(pixels: np.ndarray, example: Example, random: Generator) -> tuple[np.ndarray, Example]:
    """A view is a plane or a projection, which neither a mirror nor a turn changes."""
    any_way_up = example.off_topic or not _LIMBS.isdisjoint(example.attributes.get("region", ()))
    mirrored = random.random() < (0.5 if any_way_up else 0.25)
    turns = int(random.integers(1, 4)) if random.random() < (0.35 if any_way_up else 0.08) else 0
    if not (mirrored or turns):
        return pixels, example
    caption = example.caption
    if caption and mirrored:
        caption = _SIDE.sub(lambda side: "right" if side[0].lower() == "left" else "left", caption)
    known = {name: values for name, values in example.attributes.items() if name in ONTOLOGY}  # a user's may be a side
    pixels = np.ascontiguousarray(np.rot90(pixels[:, ::-1] if mirrored else pixels, turns))
    return pixels, replace(example, caption=caption, attributes=known)


def _by_modality(pixels: np.ndarray, example: Example, random: Generator) -> tuple[np.ndarray, Example]:
    modality, draw = next(iter(example.attributes.get("modality", ())), None), random.random()
    if example.off_topic:
        return _recolour(pixels, random) if draw < 0.5 else pixels, example
    if modality in ("PET", "NM"):
        return restyled(pixels, random), example
    if modality in ("XR", "ANGIO", "MG") and draw < 0.1:
        return 255 - pixels, example
    if modality == "CT" and example.attributes.get("window") == ("soft-tissue",) and draw < 0.1:
        kept = {name: example.attributes[name] for name in ("region", "view") if name in example.attributes}
        return pet_from_ct(pixels, random), Example(example.id, attributes=kept | {"modality": ("PET",)})
    return pixels, example


def augment(pixels: np.ndarray, example: Example, random: Generator) -> tuple[np.ndarray, Example]:
    pixels = shrunk(pixels, _LONGEST_SIDE)
    if example.attributes or example.off_topic:  # without them, nothing says which changes are safe
        pixels, example = _by_modality(*_reoriented(pixels, example, random), random)
    for change, probability in _ANY_IMAGE:
        if random.random() < probability:
            pixels = change(pixels, random)
    drawn = [flag for flag, (_, probability) in _MARKS.items() if random.random() < probability]
    for flag in drawn:
        pixels = _margins(pixels, random) if flag == "text" and random.random() < 0.5 else pixels
        pixels = _MARKS[flag][0](pixels, random)
    attributes = dict(example.attributes)
    if "flags" in attributes:
        attributes["flags"] = tuple(dict.fromkeys([*attributes["flags"], *drawn]))
    if random.random() < 0.08:
        pixels = _margins(pixels, random)
    if random.random() < 0.12:
        pixels = _lose_detail(pixels, random)
        attributes.pop("flags", None)  # small marks may be gone
    return pixels, replace(example, attributes=attributes)
