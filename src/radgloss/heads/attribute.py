"""One column of an attribute table: a choice of one value, such as the modality, or a list, such as the organs."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from radgloss.datasets.examples import Example
from radgloss.errors import InputError
from radgloss.evaluation.attributes import AttributeComparison, has_several
from radgloss.heads.base import Context, Head, HeadRecipe, Loss, Measure, Vote, frequent_labels
from radgloss.heads.calibration import softmax, temperature_scaling
from radgloss.heads.consistency import Beliefs
from radgloss.heads.header import header_of, report_conflict, rules_out, stated_value, weighed
from radgloss.heads.regions import region_spans
from radgloss.networks.specs import HeadSpec
from radgloss.ontology.attributes import attribute_order, family_of, kind_of, value_of
from radgloss.progress import log
from radgloss.reports.blocks import Grid
from radgloss.schema import LISTED_ATTRIBUTES, ROW_FIELDS, Attribute, Description, Span

if TYPE_CHECKING:
    from torch import Tensor

LEAST_MEASURED = 5  # held-out examples of a value, for it to be stated
MEASURED_ON = "Measured on the valid and test images together. Thresholds were set on valid, so these flatter a little."
_NARROWER_SHARE = 0.7  # of its family's probability, for a value such as face to be stated in place of head
_SURE_ENOUGH_TO_DISPUTE = 0.9
_SMOOTHING = 0.03
_SHORT_LIST = 9  # values; a longer list, such as the organs, would otherwise drown the other heads
_THRESHOLDS = (np.arange(50, 100) / 100).tolist()
COLUMNS_TAKEN = {*(each.name for each in ROW_FIELDS), "cuis", "names", "scores", "embedding"} - set(LISTED_ATTRIBUTES)


class AttributeHead(Head):
    kind: Literal["attribute"] = "attribute"
    network: HeadSpec = HeadSpec(width=192)
    attribute: str
    several: bool
    threshold: float = 0.5
    measures: dict[str, Measure]

    @classmethod
    def for_corpus(cls, train: Sequence[Example], held_out: Sequence[Example], recipe: HeadRecipe) -> list[Self]:
        tables, heads = [example.attributes for example in train if recipe.attributes], list[Self]()
        for name in sorted({name for labels in tables for name in labels}, key=attribute_order):
            if name in COLUMNS_TAKEN:
                raise InputError(f"an attribute cannot be named {name}, which is a field of every result; rename it")
            values = frequent_labels((labels.get(name) for labels in tables), recipe.least_examples)
            if len(values) < (1 if (several := has_several(name, tables)) else 2):
                log.warning("Not learning %s: too few of its values have enough examples", name)
                continue
            known = (each.attributes.get(name, ()) for each in held_out)
            counts = Counter(value for own in known for value in {*own, *(family_of(name, each) for each in own)})
            wider = [family_of(name, value) for value in values]
            measures = {value: Measure(count=counts[value]) for value in (*values, *wider)}
            heads.append(
                cls(name=f"attribute_{len(heads)}", labels=values, attribute=name, several=several, measures=measures)
            )
        return heads

    def labels_of(self, example: Example) -> Collection[str] | None:
        values = example.attributes.get(self.attribute)
        return values if self.several or any(value in self.columns for value in values or ()) else None

    def loss(self, logits: Tensor, truth: Tensor, settings: Loss) -> Tensor:
        """Where an image has two regions, either is right."""
        if self.several:
            weight = settings.attribute_weight * min(1, (_SHORT_LIST / len(self.labels)) ** 0.5)
            return weight * super().loss(logits, truth, settings)
        surprise = -logits.log_softmax(1)
        of_truth = -(-surprise).masked_fill(truth == 0, -1e9).logsumexp(1)
        return settings.attribute_weight * of_truth.lerp(surprise.mean(1), _SMOOTHING).sum()

    @cached_property
    def _kin(self) -> np.ndarray:
        families = np.array([family_of(self.attribute, value) for value in self.labels])
        return (families[:, None] == families).astype(np.float32)

    def _may_state(self, value: str) -> bool:
        return self.measures[value].count >= LEAST_MEASURED

    def fitted(self, logits: np.ndarray, valid: Sequence[Example], recipe: HeadRecipe) -> Self:
        """The lowest threshold at which what it states is as often right as the ontology asks."""
        truth = self.targets(valid).truth
        if self.several:
            head = super().fitted(logits, valid, recipe)
            scores, right = head.scores(logits), truth
        else:
            head = self.model_copy(update={"calibration": temperature_scaling(logits, truth)})
            by_family = head.scores(logits) @ self._kin
            scores, right = by_family.max(1), (truth @ self._kin)[np.arange(len(truth)), by_family.argmax(1)] > 0
        allowed = 1 - kind_of(self.attribute).precision
        enough = (each for each in _THRESHOLDS if (~right[scores >= each]).sum() <= allowed * (scores >= each).sum())
        return head.model_copy(update={"threshold": next(enough, _THRESHOLDS[-1])})

    def scores(self, logits: np.ndarray) -> np.ndarray:
        return super().scores(logits) if self.several else softmax(self.calibration.scale * logits)

    def _listed(self, scores: np.ndarray) -> Attribute:
        columns = np.argsort(-scores)[: (scores >= self.threshold).sum()].tolist()
        values = [self.labels[column] for column in columns if self._may_state(self.labels[column])]
        score = scores[self.columns[values[-1]]] if values else scores.max()
        return Attribute(";".join(values) or None, round(float(score), 4))

    def _chosen(self, scores: np.ndarray, allowed: np.ndarray) -> Attribute:
        by_family = scores @ self._kin
        best = int((scores * self._kin[by_family.argmax()]).argmax())
        value, score = self.labels[best], float(by_family[best])
        if not (scores[best] >= _NARROWER_SHARE * score and self._may_state(value)):
            value = family_of(self.attribute, value)
        is_possible = value not in self.columns or allowed[self.columns[value]] > 0
        if score < self.threshold or not (is_possible and self._may_state(value)):
            return Attribute(None, round(score, 4))
        return Attribute(value, round(min(score, 1), 4), "image", value_of(self.attribute, value).cui)

    def pooled(self, scores: np.ndarray) -> np.ndarray:
        """An organ need only be in some slices, and the region is that of most."""
        if self.attribute == "organs":
            return np.sort(scores, 0)[-(1 + len(scores) // 5) :].mean(0)
        if self.attribute == "region":
            by_family = scores @ self._kin
            shows_main = by_family[:, by_family.sum(0).argmax()] >= by_family.max(1)
            return scores[shows_main].mean(0) if 3 * shows_main.sum() >= len(scores) else scores.mean(0)
        return super().pooled(scores)

    def _spans(self, description: Description, by_picture: np.ndarray, allowed: np.ndarray) -> list[Span] | None:
        """Only across the body does one region follow another."""
        if (
            not description.encoding
            or description.slices == 1
            or description.encoding.header.view not in (None, "axial")
        ):
            return None
        regions = (self._chosen(own, allowed).value for own in by_picture)
        families = [region and family_of(self.attribute, region) for region in regions]
        return region_spans(families, description.encoding.places, description.slices) or None

    def _with_header(self, description: Description, scores: np.ndarray, allowed: np.ndarray) -> Attribute:
        name, header = self.attribute, header_of(description)
        if (seen := self._chosen(scores, allowed)).score >= _SURE_ENOUGH_TO_DISPUTE:
            report_conflict(description, name, seen.value)
        if stated := stated_value(header, name):
            return Attribute(stated, 1.0, "header", value_of(name, stated).cui)
        if (together := weighed(scores, self.labels, name, header)) is scores:
            return seen
        chosen = self._chosen(together, allowed)
        return chosen._replace(source="header") if chosen.value not in (None, seen.value) else chosen

    def _decide(self, vote: Vote[Self], descriptions: Sequence[Description], beliefs: Beliefs, borrowed: bool) -> None:
        name, scores = self.attribute, vote.scores
        allowed, applies = beliefs.allowed(name, self.labels), beliefs.applies(name)
        if not self.several:
            scores = scores * allowed / ((scores * allowed).sum(1, keepdims=True) + 1e-9)
        if borrowed:  # the model's own concepts stand, so a value that they contradict is not stated
            allowed *= beliefs.agreeing_with_concepts(name, self.labels)
        scores = scores * (allowed if self.several else allowed > 0) * applies[:, None]
        for row, description in enumerate(descriptions):
            if applies[row] <= 0.5 or rules_out(header_of(description), name):
                continue
            if name == "region" and vote.by_picture:
                description.regions = self._spans(description, vote.by_picture[row], allowed[row])
            if not self.several:
                description.attributes[name] = self._with_header(description, scores[row], allowed[row])
            elif name not in LISTED_ATTRIBUTES:
                description.attributes[name] = self._listed(scores[row])
            elif listed := self._listed(scores[row]).value:
                getattr(description, name).extend(listed.split(";"))
        if not self.several:
            beliefs.add(name, self.labels, scores)

    @classmethod
    def decide(cls, votes: Sequence[Vote[Self]], descriptions: Sequence[Description], context: Context) -> None:
        """Each attribute is weighed by how well its values fit those decided before it."""
        beliefs, first = Beliefs(descriptions), {vote.head.attribute: vote for vote in reversed(votes)}
        for name in sorted(first, key=attribute_order):
            first[name].head._decide(first[name], descriptions, beliefs, context.borrowed)

    def measured(self, examples: Sequence[Example], descriptions: Sequence[Description]) -> Self:
        stated = [description.values_of(self.attribute) for description in descriptions]
        truth = [
            {self.attribute: own} if (own := each.attributes.get(self.attribute)) is not None else {}
            for each in examples
        ]
        counts = AttributeComparison(self.attribute, stated, truth).by_value
        measures = {
            value: Measure.of(counts[value]) if value in counts else Measure(count=0) for value in self.measures
        }
        return self.model_copy(update={"measures": measures})

    def summary(self) -> dict[str, Any]:
        """What `radgloss attributes --json` prints."""
        values = {
            value: each.model_dump() | {"stated": self._may_state(value), "cui": value_of(self.attribute, value).cui}
            for value, each in self.measures.items()
        }
        return {"several": self.several, "threshold": self.threshold, "values": values}

    def table(self) -> Grid:
        rows = [
            [value, str(each.count), *("" if part is None else f"{part:.2f}" for part in (each.precision, each.recall))]
            for value, each in self.measures.items()
            if self._may_state(value)
        ]
        rare = ", ".join(value for value in self.measures if not self._may_state(value))
        note = (
            f"Stated from a probability of {self.threshold}."
            + f" Too rare to measure, so never stated: {rare}." * bool(rare)
        )
        return Grid(self.attribute, ["value", "images", "precision", "recall"], rows, note)

    def card(self) -> str:
        return self.table().as_markdown()
