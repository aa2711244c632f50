"""Every caption metric, by name. What two metrics share is computed once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from radgloss.cases.sources import Source
from radgloss.errors import UsageError, require_extra
from radgloss.evaluation import overlap
from radgloss.evaluation.claims import invents
from radgloss.evaluation.concepts import SetComparison
from radgloss.evaluation.statistics import Score
from radgloss.evaluation.truth import Truth
from radgloss.ontology.concepts import named_modality

if TYPE_CHECKING:
    from radgloss.evaluation.learned.backends import Backend
    from radgloss.evaluation.learned.bertscore import Matches
    from radgloss.evaluation.learned.imagetext import ImageText

CONSTANT_CAPTION = "CT scan of the chest showing a mass in the right lung."
OFFICIAL_MODELS = {
    "bertscore": "microsoft/deberta-xlarge-mnli",
    "medbertscore": "microsoft/deberta-xlarge-mnli",
    "bleurt": "lucadiliello/BLEURT-20-D12",
    "clinicalbleurt": None,  # published only as a TensorFlow checkpoint
    "clipscore": "openai/clip-vit-base-patch32",
    "similarity": None,  # MedImageInsight, which transformers cannot load
    "alignscore": "yzha/AlignScore",
}
# The ranking from 2025. That year's own script leaves BLEURT out.
MEANS = {
    "relevance": ("bertscore", "rouge1", "bleurt", "similarity"),
    "relevance_2025": ("bertscore", "rouge1", "similarity"),
    "factuality": ("umls_f1", "alignscore"),
    "overall": ("relevance", "factuality"),
    "overall_2025": ("relevance_2025", "factuality"),
}


@dataclass(frozen=True)
class MetricOptions:
    models: Mapping[str, str] = field(default_factory=dict)  # in place of OFFICIAL_MODELS
    layer: int | None = None
    exact: bool = False
    device: str = "cpu"
    medcat: Path | None = None

    def __post_init__(self) -> None:
        if unknown := set(self.models) - set(OFFICIAL_MODELS):
            raise UsageError(
                f"a model can be chosen for {', '.join(OFFICIAL_MODELS)}, but not for {', '.join(unknown)}"
            )

    def model(self, metric: str) -> str:
        if name := self.models.get(metric) or OFFICIAL_MODELS[metric]:
            return name
        if metric == "similarity":
            advice = "--metric-model similarity=google/siglip2-base-patch16-224"
            raise UsageError(f"similarity's official model, MedImageInsight, cannot be run; name a stand-in: {advice}")
        raise UsageError(f"{metric} has no hub id; convert it to PyTorch and pass --metric-model {metric}=FOLDER")


class References:
    """The reference side, prepared once for all runs."""

    def __init__(self, truth: Truth, images: Sequence[Source | None], options: MetricOptions) -> None:
        self.raw, self.modalities, self.images, self.options = truth.captions or [], truth.modalities, images, options
        self._seen: dict[str, tuple[np.ndarray, ImageText]] = {}

    def seen_by(self, model: str) -> tuple[np.ndarray, ImageText]:
        """The images' vectors, and the model that gave them."""
        from radgloss.evaluation.learned.imagetext import ImageText

        if missing := len(self.raw) - len(images := [image for image in self.images if image]):
            raise UsageError(f"this metric needs every image, and {missing:,} were not found; pass --images FOLDER")
        if model not in self._seen:
            self._seen[model] = (loaded := ImageText(model, self.backend)).images(images), loaded
        return self._seen[model]

    @cached_property
    def cleaned(self) -> list[str]:
        return [overlap.clean(caption) for caption in self.raw]

    @cached_property
    def linker(self) -> Any:
        from radgloss.linking.linker import builtin_linker
        from radgloss.linking.medcat import MedCat

        return MedCat(self.options.medcat) if self.options.medcat else builtin_linker()

    @property
    def linker_settings(self) -> dict[str, Any]:
        pack = self.options.medcat
        return {"entities": f"MedCAT, {pack.name}" if pack else "the built-in linker", "approximate": pack is None}

    def cuis_in(self, captions: Sequence[str]) -> list[set[str]]:
        distinct = list(dict.fromkeys(captions))
        found = {
            text: {entity.cui for entity in each}
            for text, each in zip(distinct, self.linker.entities(distinct), strict=True)
        }
        return [found[caption] for caption in captions]

    @cached_property
    def cuis(self) -> list[set[str]]:
        return self.cuis_in(self.raw)

    @cached_property
    def backend(self) -> Backend:
        require_extra("metrics", "A model-backed metric", "torch", "transformers", "sentencepiece")
        from radgloss.evaluation.learned.backends import Backend

        return Backend(self.options.device, self.options.exact)


class CaptionScorer:
    def __init__(self, captions: Sequence[str], references: References) -> None:
        self.raw, self.references = captions, references
        self._cleaned = [overlap.clean(caption) for caption in captions], references.cleaned
        self._matches: dict[str, Matches] = {}
        self._scores: dict[str, Score] = {}

    def counting(self, metric: Callable[[Sequence[str], Sequence[str]], Any], variant: str) -> Score:
        return Score.mean_of(metric(*self._cleaned), variant=variant)

    def meteor(self) -> Score:
        require_extra("metrics", "METEOR", "nltk")
        from radgloss.evaluation.meteor import meteor

        return self.counting(meteor, "NLTK")

    def distinct(self) -> Score:
        return Score(len({" ".join(caption.lower().split()) for caption in self.raw}) / len(self.raw))

    def modality_right(self) -> Score:
        named = {caption: named_modality(caption) for caption in set(self.raw)}
        pairs = zip(self.raw, self.references.modalities, strict=True)
        return Score.mean_of([named[caption] == true if true else np.nan for caption, true in pairs])

    def invented(self) -> Score:
        return Score.mean_of([invents(*pair) for pair in zip(self.raw, self.references.raw, strict=True)])

    def umls_f1(self) -> Score:
        comparison = SetComparison(self.references.cuis_in(self.raw), self.references.cuis)
        return Score.mean_of(comparison.f1(when_empty=0).per_image, **self.references.linker_settings)

    def _model_settings(self, metric: str) -> dict[str, Any]:
        model = self.references.options.model(metric)
        return {
            "model": model,
            "official_model": model == OFFICIAL_MODELS[metric],
            "precision": self.references.backend.precision,
        }

    def _token_matches(self, metric: str) -> tuple[Matches, dict[str, Any]]:
        settings = self._model_settings(metric)
        from radgloss.evaluation.learned.bertscore import Matches

        if (model := settings["model"]) not in self._matches:
            self._matches[model] = Matches(
                *self._cleaned, model, self.references.options.layer, self.references.backend
            )
        return self._matches[model], settings | {"layer": self._matches[model].layer}

    def bertscore(self, idf: bool, recall: bool = False) -> Score:
        matches, settings = self._token_matches("bertscore")
        scores = (matches.with_idf() if idf else matches.plain())[recall]
        return Score.mean_of(scores, **settings, idf=idf, part="recall" if recall else "F1")

    def medbertscore(self) -> Score:
        matches, settings = self._token_matches("medbertscore")
        scores = matches.with_entities(self.references.linker.entities)[0]
        return Score.mean_of(scores, **settings, **self.references.linker_settings)

    def bleurt(self, metric: str) -> Score:
        settings = self._model_settings(metric)
        from radgloss.evaluation.learned.bleurt import bleurt

        return Score.mean_of(bleurt(*self._cleaned, settings["model"], self.references.backend), **settings)

    @cached_property
    def clip(self) -> list[Score]:
        settings = self._model_settings("clipscore")
        from radgloss.evaluation.learned.clipscore import PROMPT, clip_scores

        scores = clip_scores(self.raw, self.references.raw, *self.references.seen_by(settings["model"]))
        return [Score.mean_of(each, **settings, prompt=PROMPT) for each in scores]

    def similarity(self) -> Score:
        settings = self._model_settings("similarity")
        from radgloss.evaluation.learned.clipscore import similarity

        return Score.mean_of(similarity(self.raw, *self.references.seen_by(settings["model"])), **settings)

    def alignscore(self) -> Score:
        settings = self._model_settings("alignscore")
        from radgloss.evaluation.learned.alignscore import alignscore

        scores = alignscore(self.raw, self.references.raw, settings["model"], self.references.backend)
        return Score.mean_of(scores, **settings, mode="nli_sp")

    def mean_of(self, metric: str) -> Score:
        parts = list(map(self.score, MEANS[metric]))
        per_image = np.mean([part.per_image for part in parts if part.per_image is not None], 0)
        return Score.mean_of(
            per_image, parts=MEANS[metric], official_model=not any(part.is_unofficial for part in parts)
        )

    def score(self, metric: str) -> Score:
        if metric not in self._scores:
            self._scores[metric] = CAPTION_METRICS[metric](self)
        return self._scores[metric]


def with_parts(metrics: Sequence[str]) -> list[str]:
    """Each mean after what it is the mean of."""
    return list(dict.fromkeys(each for metric in metrics for each in (*with_parts(MEANS.get(metric, ())), metric)))


NO_DOWNLOAD: dict[str, Callable[[CaptionScorer], Score]] = {
    "rouge1": lambda scorer: scorer.counting(overlap.rouge1, "rouge-score, no stemmer"),
    "bleu1": lambda scorer: scorer.counting(overlap.bleu1, "NLTK sentence BLEU, mean over images"),
    "cider": lambda scorer: scorer.counting(overlap.cider, "pycocoevalcap CIDEr-D"),
    "umls_f1": CaptionScorer.umls_f1,
    "distinct": CaptionScorer.distinct,
    "modality_right": CaptionScorer.modality_right,
    "invented": CaptionScorer.invented,
}
CAPTION_METRICS: dict[str, Callable[[CaptionScorer], Score]] = NO_DOWNLOAD | {
    "meteor": CaptionScorer.meteor,
    "bertscore": lambda scorer: scorer.bertscore(idf=True),
    "bertscore_recall": lambda scorer: scorer.bertscore(idf=True, recall=True),
    "bertscore_2024": lambda scorer: scorer.bertscore(idf=False),
    "medbertscore": CaptionScorer.medbertscore,
    "bleurt": lambda scorer: scorer.bleurt("bleurt"),
    "clinicalbleurt": lambda scorer: scorer.bleurt("clinicalbleurt"),
    "clipscore": lambda scorer: scorer.clip[0],
    "refclipscore": lambda scorer: scorer.clip[1],
    "similarity": CaptionScorer.similarity,
    "alignscore": CaptionScorer.alignscore,
    **{name: partial(CaptionScorer.mean_of, metric=name) for name in MEANS},
}
