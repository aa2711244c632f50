"""What every kind of head provides, for training, export and use."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveInt

from radgloss.datasets.examples import Example
from radgloss.heads.calibration import Calibration, platt_scaling
from radgloss.heads.selection import Combination, RuleKind
from radgloss.networks.specs import HeadSpec
from radgloss.schema import Description
from radgloss.storage.formats import Settings

if TYPE_CHECKING:
    from torch import Tensor

Outputs = Mapping[str, Any]  # the heads graph's, by name


class Loss(Settings):
    kind: Literal["bce", "asymmetric"] = "bce"  # this and the smoothing are for concepts
    smoothing: float = Field(default=0.0, ge=0, lt=1)
    word_weight: float = Field(default=0.3, ge=0)
    attribute_weight: float = Field(default=2.0, ge=0)


class HeadRecipe(Settings):
    """The part of a preset that heads read."""

    head: HeadSpec = HeadSpec()
    loss: Loss = Loss()
    concepts: bool = True
    attributes: bool = True
    least_examples: PositiveInt = 3  # of a concept or a value, for the model to learn it
    calibrate: bool = True
    rule: RuleKind = "expected-f1"

    @property
    def most_words(self) -> int:
        return 0


class Measure(Settings):
    """How a label did on images that were not trained on."""

    count: int
    stated: int = 0
    precision: float | None = None
    recall: float | None = None

    @classmethod
    def of(cls, counts: Mapping[str, Any]) -> Self:
        precision, recall = (round(counts[part], 4) for part in ("precision", "recall"))
        true, stated = counts["true"], counts["predicted"]
        return cls(count=true, stated=stated, precision=precision if stated else None, recall=recall if true else None)

    @property
    def may_be_a_finding(self) -> bool:
        return self.stated >= 10 and (self.precision or 0) >= 0.8


class Targets(NamedTuple):
    truth: np.ndarray  # examples x labels
    known: np.ndarray  # False for an example that says nothing about them


@dataclass(frozen=True)
class Context:
    """What a decision needs to know of the whole model."""

    names: Mapping[str, str]
    combination: Combination
    modalities: Collection[str]  # the attribute values and CUIs that it can tell apart
    borrowed: bool = False  # these heads are the starter's


class Vote[H](NamedTuple):
    head: H
    scores: np.ndarray  # cases x labels
    by_picture: Sequence[np.ndarray] = ()  # for each case, pictures x labels


def frequent_labels(sets: Iterable[Iterable[str] | None], least: int) -> list[str]:
    """Commonest first. A small corpus cannot spare its rare labels."""
    known = [labels for labels in sets if labels is not None]
    counts, least = Counter(label for labels in known for label in labels), min(least, 1 + len(known) // 100)
    return sorted((label for label in counts if counts[label] >= least), key=lambda label: (-counts[label], label))


class Head(Settings):
    """Its fields are what config.json keeps. The defaults below suit any set of yes-or-no labels."""

    tunes_encoder: ClassVar[bool] = True  # otherwise only in joint tuning

    kind: str
    name: str  # of its output in the graph
    labels: list[str]
    network: HeadSpec | None = HeadSpec()  # None for one that reads the embedding
    calibration: Calibration = Calibration()

    @classmethod
    def for_corpus(cls, train: Sequence[Example], held_out: Sequence[Example], recipe: HeadRecipe) -> list[Self]:
        """The heads of this kind that the examples can teach."""
        return []

    def labels_of(self, example: Example) -> Collection[str] | None:
        """None where they are unknown."""
        return None

    @cached_property
    def columns(self) -> dict[str, int]:
        return {label: column for column, label in enumerate(self.labels)}

    def targets(self, examples: Sequence[Example]) -> Targets:
        truth, known = np.zeros((len(examples), len(self.labels)), bool), np.zeros(len(examples), bool)
        for row, labels in enumerate(map(self.labels_of, examples)):
            known[row] = labels is not None
            truth[row, [self.columns[label] for label in labels or () if label in self.columns]] = True
        return Targets(truth, known)

    def loss(self, logits: Tensor, truth: Tensor, settings: Loss) -> Tensor:
        """Summed over examples whose labels are known."""
        from torch.nn.functional import binary_cross_entropy_with_logits

        return binary_cross_entropy_with_logits(logits, truth, reduction="sum")

    def fitted(self, logits: np.ndarray, valid: Sequence[Example], recipe: HeadRecipe) -> Self:
        """With its calibration and decision rule, from valid examples whose labels are known."""
        return self.model_copy(update={"calibration": platt_scaling(logits, self.targets(valid).truth)})

    def logits(self, outputs: Outputs) -> Any:
        return outputs[self.name]

    def scores(self, logits: np.ndarray) -> np.ndarray:
        return self.calibration.probabilities(logits)

    def pooled(self, scores: np.ndarray) -> np.ndarray:
        """A case's scores, from those of its several pictures."""
        return scores.mean(0)

    @classmethod
    def decide(cls, votes: Sequence[Vote[Self]], descriptions: Sequence[Description], context: Context) -> None:
        """Writes into the descriptions what all of a model's heads of this kind say."""

    def measured(self, examples: Sequence[Example], descriptions: Sequence[Description]) -> Self:
        """With how it did, from held-out examples and what the finished model said of them."""
        return self

    def card(self) -> str:
        """Its part of the model card, in Markdown."""
        return ""
