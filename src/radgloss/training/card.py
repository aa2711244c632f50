"""Measures a finished model on held-out images, as a user would run it, and writes its card."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from radgloss.cases.series import CaseFiles
from radgloss.datasets.examples import Example
from radgloss.datasets.tables import Row
from radgloss.evaluation.captions import CONSTANT_CAPTION
from radgloss.evaluation.presentation import with_interval
from radgloss.evaluation.runs import Evaluation
from radgloss.evaluation.truth import Truth
from radgloss.heads.attribute import MEASURED_ON, AttributeHead
from radgloss.inference.model import Model, load
from radgloss.models.config import MODEL_FORMAT, CaptionerConfig
from radgloss.models.options import Captions, Only, Options
from radgloss.ontology.attributes import OFF_TOPIC
from radgloss.progress import log, track
from radgloss.reports.blocks import Grid
from radgloss.schema import LISTED_ATTRIBUTES, Description

_MOST_COMPARED = 256
_LEAST_OFF_TOPIC = 10
_UNSTATED_DATA = (
    "The source and licence of the training data were not given. Its terms, and the encoder's, apply to this model."
)
_LIMITS = """## Limits

- For research and teaching, not for diagnosis.
- It knows modality and anatomy far better than findings. That it names no finding does not mean that there is none.
- `free` captions invent findings and sides. `grounded` ones state only the attributes and organs that it is sure of.
- It reads each picture whole, at low resolution, and only a few slices of a series or frames of a clip.
- The domain check learned from few off-topic pictures, and will miss some.
"""


def _describe(
    model: Model, examples: Sequence[Example], captions: Captions | None = None, objects: Sequence[str] = ()
) -> list[Description]:
    only: Only | None = None if captions or not model.cuis else "concepts"
    options = Options(only, captions or "grounded", force=True, objects=tuple(objects))
    stream = model.describe_cases(
        [CaseFiles.single(replace(example.image, named=True)) for example in examples], options
    )
    return list(track(stream, "Scoring", len(examples)))


def _starters_check_is_stronger(model: Model, valid: Sequence[Example]) -> bool:
    """A check that has met few off-topic pictures is taken to be weak. The starter's must know this model's images."""
    real, off_topic = (
        [each for each in valid if each.off_topic is wanted][:_MOST_COMPARED] for wanted in (False, True)
    )

    def refused(by: Model, examples: list[Example]) -> float:
        return float(np.mean([not each.in_domain for each in _describe(by, examples)] or [False]))

    if (turned_away := refused(starter := load(), real)) > 0.05:
        return False
    return len(off_topic) < _LEAST_OFF_TOPIC or (
        refused(starter, off_topic) - turned_away > refused(model, off_topic) - refused(model, real)
    )


def measure(folder: Path, held_out: Sequence[Example], valid: Sequence[Example], may_borrow: bool, device: str) -> None:
    """Adds to the config how each head did, and whose domain check to use."""
    model = load(folder, device)
    descriptions = _describe(model, held_out)
    branches = [
        branch.model_copy(update={"heads": [head.measured(held_out, descriptions) for head in branch.heads]})
        for branch in model.config.branches
    ]
    borrows = may_borrow and _starters_check_is_stronger(model, valid)
    MODEL_FORMAT.write(folder, model.config.model_copy(update={"branches": branches, "borrows_domain_check": borrows}))


def _row(each: Description) -> Row:
    attributes = {name: tuple(each.values_of(name)) for name in (*each.attributes, *LISTED_ATTRIBUTES)}
    cuis = tuple(concept.cui for concept in each.concepts)
    return Row(each.id, 0, each.caption, cuis, grounded=each.grounded, in_domain=each.in_domain, attributes=attributes)


def _evaluate(model: Model, examples: Sequence[Example], objects: Sequence[str]) -> Evaluation:
    learned = {head.attribute for head in model.config.heads_of(AttributeHead)}
    attributes = [{name: own for name, own in each.attributes.items() if name in learned} for each in examples]
    truth = Truth([example.id for example in examples])
    truth.attributes = [
        {"modality": (OFF_TOPIC,)} if each.off_topic else own for each, own in zip(examples, attributes, strict=True)
    ]
    if all(example.cuis is not None for example in examples):
        truth.concepts = [example.cuis or () for example in examples]
    if any(example.caption for example in examples):
        truth.captions = [example.caption or "" for example in examples]
    evaluation, concepts, captioner = Evaluation(truth), bool(model.cuis and truth.concepts), model.config.captioner
    captions = bool(truth.captions and model.interpreter.writes_captions)
    checks = ["distinct", "modality_right", "invented"] * captions
    rows = list(map(_row, _describe(model, examples, "grounded")))
    evaluation.add("grounded", rows, concepts, captions, ["f1", "f1_micro"] * concepts + checks, with_attributes=True)
    if captions and captioner and (objects or not captioner.needs_object_files):
        rows = list(map(_row, _describe(model, examples, "free", objects)))
        evaluation.add("free", rows, False, True, ["rouge1", "cider", *checks], with_attributes=False)
    return evaluation


def _score_tables(evaluations: Mapping[str, Evaluation]) -> Iterator[Grid]:
    cells: dict[str, dict[str, str]] = {}
    for name, evaluation in evaluations.items():
        cells.setdefault("images", {})[name] = str(len(evaluation.truth.ids))
        for run, summary in zip(evaluation.runs, evaluation.summaries, strict=True):
            for metric, score in run.scores.items():
                if score.per_image is None or not np.isnan(score.per_image).all():
                    title = f"{metric}, free captions" if run.name == "free" else metric
                    cells.setdefault(title, {})[name] = with_interval(
                        score.value, summary["details"]["intervals"].get(metric)
                    )
        if rouge := evaluation.constant_baseline.get("rouge1"):
            cells.setdefault(f'rouge1 of always "{CONSTANT_CAPTION}"', {})[name] = f"{rouge:.4f}"
    yield Grid(
        "", ["", *evaluations], [[title, *(own.get(name, "") for name in evaluations)] for title, own in cells.items()]
    )
    for name, evaluation in evaluations.items():
        if groups := evaluation.summaries[0]["details"]["by_modality"].get("f1"):
            rows = [
                [group, str(own["images"]), with_interval(own["value"], own["interval"])]
                for group, own in groups.items()
            ]
            yield Grid(f"Concept F1 by modality, on {name}", ["modality", "images", "F1"], rows)


def _about_captioner(config: CaptionerConfig | None) -> str:
    parts = []
    if config and (language := config.language or config.vision_language):
        revision = f" at revision {language.revision}" if language.revision else ""
        parts.append(f"Its captions come from `{language.name}`{revision}, whose licence applies too.")
    if config and config.language and (objects := config.language.objects):
        parts.append(f"It reads objects from `{objects.detector or 'VinVL'}`.")
    if config and config.neighbours:
        parts.append("**It stores the opening words of every training caption**, with each image's embedding, and can")
        parts.append("repeat them. Share it only where you may share those captions.")
    else:
        parts.append("It stores no training image or whole caption.")
    return " ".join(parts)


def write_card(
    model: Model,
    tests: Mapping[str, list[Example]],
    valid: Sequence[Example],
    objects: Sequence[str],
    about: str,
    about_data: str,
) -> None:
    has_test = any(name.endswith("/test") for name in tests)
    scored = tests if has_test or not valid else {"valid": list(valid[:2000]), **tests}
    evaluations = {name: _evaluate(model, examples, objects) for name, examples in scored.items()}
    encoders = ", ".join({f"`{each.encoder.name}` at {each.encoder.size} px": 0 for each in model.config.branches})
    caveat = (
        "None of these images was trained or tuned on"
        if has_test or not valid
        else "Training was tuned on valid, so these flatter"
    )
    speaking = set(map(id, model.interpreter.attribute_heads(Options("concepts"))))  # the first for each attribute
    shown = (head for head in model.interpreter.heads if id(head) in speaking or not isinstance(head, AttributeHead))
    heads = list(dict.fromkeys(filter(None, (head.card() for head in shown))))
    sections = [
        f"# radgloss model: {model.config.name}\n",
        f"{about}. It starts from {encoders}, and knows {len(model.cuis):,} concepts. "
        f"{_about_captioner(model.config.captioner)}"
        + " It uses the starter's domain check, which is stronger than its own." * model.config.borrows_domain_check
        + "\n",
        f"## Data and licence\n\n{about_data.strip() or _UNSTATED_DATA}\n",
        f"## Scores\n\n{caveat}. The names are those of `radgloss evaluate`; brackets are 95% bootstrap intervals.\n",
        *(table.as_markdown() for table in _score_tables(evaluations)),
        *([f"## What it states\n\n{MEASURED_ON}\n", *heads] if heads else []),
        _LIMITS,
    ]
    (model.folder.path / "README.md").write_text("\n".join(sections), encoding="utf-8")
    for name, evaluation in evaluations.items():
        for run in evaluation.runs:
            scores = ", ".join(f"{metric} {score.value:.3f}" for metric, score in run.scores.items())
            log.info("On %s, %s: %s", name, run.name, scores)
