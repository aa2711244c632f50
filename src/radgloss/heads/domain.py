"""Whether a picture is a radiology image at all."""

from collections.abc import Collection, Sequence
from typing import ClassVar, Literal, Self

import numpy as np

from radgloss.datasets.examples import Example
from radgloss.heads.base import Context, Head, HeadRecipe, Vote
from radgloss.networks.specs import HeadSpec
from radgloss.ontology.attributes import MODALITY_OF_CODE
from radgloss.ontology.concepts import DICOM_MODALITIES
from radgloss.schema import Description, Encoding

_TURNED_AWAY = 0.01  # of the valid images, at most
_SURE_LOGIT = 4.0
_SCAN_ALLOWANCE = 4.0  # in logits: a scan's first and last slices show next to nothing


def _verdict(encoding: Encoding, margin: float, context: Context) -> tuple[bool, str | None]:
    code, is_scan = encoding.header.modality, encoding.header.is_scan
    if "mask" in encoding.header.flags:
        return False, "it is a label mask"
    if encoding.featureless:
        return False, "the image is blank or noise"
    if is_scan is False:
        return False, "the header marks it as a page of text"
    if code and context.modalities:
        if (
            MODALITY_OF_CODE.get(code) not in context.modalities
            and DICOM_MODALITIES.get(code) not in context.modalities
        ):
            shown = code if code.isalnum() and len(code) <= 16 else "another"
            return False, f"the header states modality {shown}, which the model does not know"
        margin += _SCAN_ALLOWANCE * bool(is_scan)
    return margin >= 0, None


class DomainHead(Head):
    """Its score is the logit's margin over the threshold."""

    tunes_encoder: ClassVar[bool] = False

    kind: Literal["domain"] = "domain"
    name: str = "domain"
    labels: list[str] = ["in"]
    network: HeadSpec = HeadSpec(width=64)
    threshold: float = 0.0

    @classmethod
    def for_corpus(cls, train: Sequence[Example], held_out: Sequence[Example], recipe: HeadRecipe) -> list[Self]:
        return [cls()]

    def labels_of(self, example: Example) -> Collection[str]:
        return () if example.off_topic else self.labels

    def fitted(self, logits: np.ndarray, valid: Sequence[Example], recipe: HeadRecipe) -> Self:
        real = logits[self.targets(valid).truth]
        lowest = float(np.quantile(real, _TURNED_AWAY, method="lower")) - 1e-3 if len(real) else 0
        return self.model_copy(update={"threshold": min(lowest, _SURE_LOGIT)})

    def scores(self, logits: np.ndarray) -> np.ndarray:
        return logits - self.threshold

    def pooled(self, scores: np.ndarray) -> np.ndarray:
        return np.median(scores, 0)

    @classmethod
    def decide(cls, votes: Sequence[Vote[Self]], descriptions: Sequence[Description], context: Context) -> None:
        margins = np.mean([vote.scores[:, 0] for vote in votes], 0).tolist()
        for description, margin in zip(descriptions, margins, strict=True):
            assert description.encoding
            description.in_domain, description.note = _verdict(description.encoding, margin, context)
