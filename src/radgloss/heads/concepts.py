"""An image's UMLS concepts."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from pydantic import Field

from radgloss.datasets.examples import Example
from radgloss.datasets.runs import MOST_CONCEPTS
from radgloss.evaluation.concepts import counts_summary
from radgloss.heads.base import Context, Head, HeadRecipe, Loss, Measure, Vote, frequent_labels
from radgloss.heads.header import header_of
from radgloss.heads.rules import Truth, fit_rule
from radgloss.heads.selection import Members, Rule, choose, modality_columns
from radgloss.ontology.attributes import FINDINGS, contradicted_concepts, value_of
from radgloss.ontology.concepts import DICOM_MODALITIES, MODALITIES
from radgloss.progress import log
from radgloss.schema import Concept, Description

if TYPE_CHECKING:
    from torch import Tensor

_AGAINST_PROJECTION = {"PA": ["C1999039"], "AP": ["C1996865"]}
SURE_FINDING = 0.8  # the probability at which a finding is measured, and then named


def _stated_modality(description: Description) -> tuple[str | None, float] | None:
    """Its CUI and probability, where the attributes or the header give one."""
    if (modality := description.attributes.get("modality")) and modality.value:
        cuis = value_of("modality", modality.value).concepts
        return (cuis[0], modality.score) if cuis else None
    code = description.encoding.header.modality if description.encoding else None
    return (DICOM_MODALITIES.get(code), 1.0) if code else None


def _obey_modality(
    description: Description, modalities: dict[str, int], scores: np.ndarray, chosen: np.ndarray
) -> None:
    if not modalities or not (stated := _stated_modality(description)):
        return
    suggested = max(modalities, key=lambda cui: scores[modalities[cui]])
    chosen[list(modalities.values())] = False
    if (cui := stated[0]) and cui in modalities:
        chosen[modalities[cui]], scores[modalities[cui]] = True, max(scores[modalities[cui]], stated[1])
        if cui != suggested and "modality" not in description.attributes:
            description.add_note(f"the header states {MODALITIES[cui]}; the pixels suggested {MODALITIES[suggested]}")


def add_concepts(description: Description, concepts: Sequence[Concept]) -> None:
    """Those that do not contradict its attributes."""
    stated = (contradicted_concepts(name, each.value) for name, each in description.attributes.items() if each.value)
    contradicted = set[str]().union(*stated, _AGAINST_PROJECTION.get(header_of(description).projection or "", ()))
    kept = [*description.concepts, *(concept for concept in concepts if concept.cui not in contradicted)]
    description.concepts = sorted(kept, key=lambda concept: -concept.score)[:MOST_CONCEPTS]


class ConceptHead(Head):
    kind: Literal["concepts"] = "concepts"
    name: str = "concepts"
    rule: Rule = Rule()
    findings: dict[str, Measure] = {}
    member: str = ""  # of an ensemble. Heads that share one, such as a recipe's folds, are averaged first
    weight: float = Field(default=1.0, gt=0)  # its member's, in a mean

    @classmethod
    def for_corpus(cls, train: Sequence[Example], held_out: Sequence[Example], recipe: HeadRecipe) -> list[Self]:
        cuis = frequent_labels((example.cuis for example in train), recipe.least_examples)
        return [cls(labels=cuis, network=recipe.head)] if cuis and recipe.concepts else []

    def labels_of(self, example: Example) -> Collection[str] | None:
        return example.cuis

    def loss(self, logits: Tensor, truth: Tensor, settings: Loss) -> Tensor:
        truth = truth * (1 - settings.smoothing) + settings.smoothing / 2
        if settings.kind == "bce":
            return super().loss(logits, truth, settings)
        from timm.loss import AsymmetricLossMultiLabel

        return AsymmetricLossMultiLabel(gamma_neg=4, gamma_pos=0, clip=0.05)(logits, truth)  # Ridnik et al. 2021

    def fitted(self, logits: np.ndarray, valid: Sequence[Example], recipe: HeadRecipe) -> Self:
        head, truth = super().fitted(logits, valid, recipe) if recipe.calibrate else self, Truth.of(valid, self.labels)
        rule = fit_rule(recipe.rule, scores := head.scores(logits), truth, self.labels)
        f1 = truth.f1(choose(scores, rule, self.labels))
        log.info("Concepts: primary F1 %.4f on valid, by the %s rule", f1, rule.kind)
        return head.model_copy(update={"rule": rule})

    @classmethod
    def members(cls, votes: Sequence[Vote[Self]]) -> Members:
        grouped: dict[object, list[Vote[Self]]] = {}
        for number, vote in enumerate(votes):
            grouped.setdefault(vote.head.member or number, []).append(vote)
        return Members(list(map(cls.averaged, grouped.values())), [own[0].head.weight for own in grouped.values()])

    @classmethod
    def averaged(cls, votes: Sequence[Vote[Self]]) -> tuple[list[str], np.ndarray, Rule]:
        if len(votes) == 1:
            return votes[0].head.labels, votes[0].scores, votes[0].head.rule
        members = Members([(head.labels, scores, head.rule) for head, scores, _ in votes])
        return members.cuis, members.mean, votes[0].head.rule

    @classmethod
    def decide(cls, votes: Sequence[Vote[Self]], descriptions: Sequence[Description], context: Context) -> None:
        cuis = (members := cls.members(votes)).cuis
        modalities = {cuis[column]: column for column in modality_columns(cuis)}
        for description, scores, chosen in zip(descriptions, *members.combined(context.combination), strict=True):
            _obey_modality(description, modalities, scores, chosen)
            found = ((cuis[column], round(float(scores[column]), 4)) for column in np.flatnonzero(chosen))
            add_concepts(description, [Concept(cui, context.names.get(cui, cui), score) for cui, score in found])

    def measured(self, examples: Sequence[Example], descriptions: Sequence[Description]) -> Self:
        pairs, findings = [pair for pair in zip(examples, descriptions, strict=True) if pair[0].cuis is not None], {}
        for cui in sorted(FINDINGS.keys() & self.labels):
            true = np.array([cui in (example.cuis or ()) for example, _ in pairs], bool)
            sure = [any(each.cui == cui and each.score >= SURE_FINDING for each in own.concepts) for _, own in pairs]
            findings[cui] = Measure.of(counts_summary(int(true[sure].sum()), sum(sure), int(true.sum())))
        return self.model_copy(update={"findings": findings})

    def card(self) -> str:
        named = ", ".join(FINDINGS[cui] for cui, measure in self.findings.items() if measure.may_be_a_finding)
        return (
            f"Of {len(self.findings)} findings among its concepts, a grounded caption names {named or 'none'}: one is "
            "named only if the model stated it on ten held-out images or more, and was right on 80% of them.\n"
        ) * bool(self.findings)
