"""The model card, with scores measured by running the finished folder as a user would."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from radgloss.corpus.examples import Corpus, Example
from radgloss.corpus.tables import Row
from radgloss.images.series import Case
from radgloss.images.sources import Source
from radgloss.progress import log, track
from radgloss.runtime.config import CaptionerConfig
from radgloss.runtime.model import BATCH_SIZE, Model, load
from radgloss.runtime.options import Only, Options
from radgloss.scoring.captions import CONSTANT_CAPTION
from radgloss.scoring.evaluation import Evaluation
from radgloss.scoring.presentation import with_interval
from radgloss.scoring.truth import Truth
from radgloss.threads import batched
from radgloss.training.splits import usable

_MOST_SCORED = 2000
_UNSTATED_DATA = (
    "The source and licence of the training data were not given. Its terms, and the encoder's, apply to this model."
)
_LIMITS = """## Limits

- For research and teaching, not for diagnosis.
- It knows modality and anatomy far better than findings. That it names no finding does not mean that there is none.
- `free` captions invent findings and sides. `grounded` ones state only what the word evidence supports.
- It reads one whole image at low resolution. Of a multi-frame file it reads the middle frame.
- The domain check learned from few off-topic pictures, and will miss some.
"""


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def _evaluate(model: Model, examples: Sequence[Example], objects: Sequence[str]) -> tuple[Evaluation, float]:
    truth = Truth([example.id for example in examples])
    if all(example.cuis is not None for example in examples):
        truth.concepts = [example.cuis or () for example in examples]
    if any(example.caption for example in examples):
        truth.captions = [example.caption or "" for example in examples]
    evaluation, concepts = Evaluation(truth), bool(model.cuis and truth.concepts)
    captioner = model.config.captioner
    captions = bool(captioner and truth.captions and (objects or not captioner.needs_object_files))
    modes: list[Literal["grounded", "free"]] = ["grounded", "free"] if captions else ["grounded"]
    for mode in modes:
        only: Only | None = "concepts" if model.cuis and not captions else None
        images = [example.image for example in examples]
        stream = model.describe(images, only=only, captions=mode, force=True, objects=objects)
        results = list(track(stream, "Scoring", len(examples)))
        rows = [Row(each.id, 0, each.caption, tuple(concept.cui for concept in each.concepts)) for each in results]
        metrics = ["f1", "f1_micro"] * concepts + [
            "rouge1",
            "cider",
            "distinct",
            "modality_right",
            "invented",
        ] * captions
        if metrics:
            evaluation.add(mode, rows, concepts, captions, metrics)
    return evaluation, sum(not each.in_domain for each in results) / len(results)


def _score_tables(evaluation: Evaluation) -> Iterator[str]:
    summaries = {run.name: summary for run, summary in zip(evaluation.runs, evaluation.summaries, strict=True)}
    columns = {
        "Concept F1": ("grounded", "f1"),
        "ROUGE-1, grounded": ("grounded", "rouge1"),
        "ROUGE-1, free": ("free", "rouge1"),
    }
    shown = {
        title: (summaries[mode], metric)
        for title, (mode, metric) in columns.items()
        if metric in summaries.get(mode, ())
    }
    if not shown:
        return
    groups = [summary["details"]["by_modality"][metric] for summary, metric in shown.values()]
    overall = (
        with_interval(summary[metric], summary["details"]["intervals"][metric]) for summary, metric in shown.values()
    )
    rows = [["All", str(len(evaluation.truth.ids)), *overall]]
    rows += [
        [name, str(own["images"]), *(with_interval(each[name]["value"], each[name]["interval"]) for each in groups)]
        for name, own in groups[0].items()
    ]
    yield _table(["Modality", "Images", *shown], rows)
    if "free" in summaries:
        systems = summaries | {f'always "{CONSTANT_CAPTION}"': evaluation.constant_baseline}
        rows = [
            [
                name,
                f"{each['rouge1']:.3f}",
                f"{each['cider']:.3f}",
                *(f"{each[check]:.1%}" for check in ("distinct", "modality_right", "invented")),
            ]
            for name, each in systems.items()
        ]
        yield _table(
            ["Captions", "ROUGE-1", "CIDEr", "Distinct", "Right modality", "Invents a finding or measurement"], rows
        )


def _about_captioner(config: CaptionerConfig | None) -> str:
    parts = []
    if config and (language := config.language):
        revision = f" at revision {language.revision}" if language.revision else ""
        parts.append(f"Its captions come from `{language.name}`{revision}, whose licence applies too.")
        if language.objects:
            parts.append(f"It reads objects from `{language.objects.detector or 'VinVL'}`.")
    if config and config.neighbours:
        parts.append("**It stores the opening words of every training caption**, with each image's embedding, and can")
        parts.append("repeat them. Share it only where you may share those captions.")
    else:
        parts.append("It stores no training image or whole caption.")
    return " ".join(parts)


def write_card(
    folder: Path,
    corpus: Corpus,
    valid: Sequence[Example],
    off_topic: Sequence[Source],
    objects: Sequence[str],
    about: str,
    about_data: str,
    device: str = "cpu",
) -> None:
    model, test = load(folder, device), usable(corpus.splits.get("test", [])[:_MOST_SCORED])
    evaluation, turned_away = _evaluate(model, test or valid[:_MOST_SCORED], objects)
    split = (
        "test split, which played no part in training"
        if test
        else "valid split. Training was tuned on it, so these flatter"
    )
    domain = f"The domain check turned away {turned_away:.1%} of these images"
    if off_topic:
        batches = batched(map(Case.single, off_topic), BATCH_SIZE)
        caught = sum(
            not each.in_domain for own in batches for each in model.describe_batch(own, Options("concepts")) if each
        )
        domain += f", and {caught} of {len(off_topic)} off-topic images that it had not seen"
    encoders = ", ".join(f"`{branch.encoder.name}` at {branch.encoder.size} px" for branch in model.config.branches)
    sections = [
        f"# radgloss model: {model.config.name}\n",
        f"{about}. It starts from {encoders}, and knows {len(model.cuis):,} concepts. "
        f"{_about_captioner(model.config.captioner)}\n",
        f"## Data and licence\n\n{about_data.strip() or _UNSTATED_DATA}\n",
        f"## Scores\n\nOn the corpus's {split}. Brackets are 95% bootstrap intervals.\n",
        *_score_tables(evaluation),
        f"{domain}.\n",
        _LIMITS,
    ]
    (folder / "README.md").write_text("\n".join(sections), encoding="utf-8")
    for run in evaluation.runs:
        scores = ", ".join(f"{metric} {score.value:.3f}" for metric, score in run.scores.items())
        log.info(
            "On %s%s: %s", "test" if test else "valid", f", {run.name}" if len(evaluation.runs) > 1 else "", scores
        )
