"""CLIPScore and RefCLIPScore (Hessel et al., 2021), and the challenge's image-caption similarity."""

from collections.abc import Sequence

import numpy as np

from radgloss.evaluation.learned.imagetext import ImageText

PROMPT = "A photo depicts "


def _closeness(first: np.ndarray, second: np.ndarray, predicted: Sequence[str]) -> np.ndarray:
    return (first * second).sum(1).clip(min=0) * [bool(text.strip()) for text in predicted]


def similarity(predicted: Sequence[str], images: np.ndarray, model: ImageText) -> np.ndarray:
    return 2.5 * _closeness(model.texts(predicted), images, predicted)


def clip_scores(
    predicted: Sequence[str], references: Sequence[str], images: np.ndarray, model: ImageText
) -> tuple[np.ndarray, np.ndarray]:
    written, theirs = (model.texts([PROMPT + text for text in own]) for own in (predicted, references))
    score, to_reference = 2.5 * _closeness(written, images, predicted), _closeness(written, theirs, predicted)
    return score, 2 * score * to_reference / np.maximum(score + to_reference, 1e-12)
