"""Tunes a vision-language model with LoRA, and writes the adapters into the model folder."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from radgloss.captions.prefix import prompt_text
from radgloss.captions.vision_language import ADAPTERS
from radgloss.cases.reader import read_image
from radgloss.networks.captioners.vision_language import VisionLanguage
from radgloss.networks.pretrained import frozen_dtype, revision_of
from radgloss.networks.specs import VisionLanguageSpec
from radgloss.threads import batched
from radgloss.training.captioners.tasks import CaptionTask, SplitInputs
from radgloss.training.export import save_weights
from radgloss.training.loop import RandomFor
from radgloss.training.presets import Captioning
from radgloss.training.stages import TrainingRun

_ATTRIBUTES_SHOWN = 0.8  # the heads abstain at times, so it must not lean on any one
_MOST_VALIDATED = 200


class VisionLanguageTask(CaptionTask):
    def __init__(
        self, network: VisionLanguage, spec: VisionLanguageSpec, names: dict[str, str], part: int, *data: Any
    ) -> None:
        super().__init__(*data)
        self.module = self._network = network
        self._spec, self._names, self._part, self._lock = spec, names, part, threading.Lock()

    def _prompt(self, split: SplitInputs, row: int, random: np.random.Generator) -> str:
        example = split.examples[row]
        concepts = [self._names.get(cui, cui) for cui in self._shown(example, random)]
        labels = example.attributes.items() if self._spec.attributes else ()
        stated = {name: values for name, values in labels if random.random() < _ATTRIBUTES_SHOWN}
        return prompt_text(example.prompt or self._spec.prompt, concepts, split.similar[row], stated)

    def load(self, rows: np.ndarray, random_for: RandomFor, name: str = "train") -> Any:
        split = self.splits[name]
        pictures = [read_image(split.examples[row].image).pixels for row in rows]
        prompts = [self._prompt(split, row, random_for(row)) for row in rows]
        with self._lock:  # a tokenizer's padding is a setting that threads would share
            inputs = self._network.prompts(pictures, prompts)
            return self._network.with_captions(inputs, [split.examples[row].caption or "" for row in rows])

    def loss(self, batch: Any) -> Tensor:
        return self._network(batch)

    def validate(self) -> dict[str, float]:
        rows = list(self.splits["valid"].targets)
        parts = list(batched(rows[:: -(-len(rows) // _MOST_VALIDATED)], self._part))
        losses = [float(self.loss(self.load(np.array(own), np.random.default_rng, "valid"))) for own in parts]
        return {"loss": float(np.average(losses, weights=list(map(len, parts))))}


def fit_vision_language(
    run: TrainingRun,
    settings: Captioning,
    folder: Path,
    splits: Sequence[SplitInputs],
    shown: dict[str, float],
    names: dict[str, str],
) -> dict[str, Any]:
    """Returns its own fields of the captioner's config."""
    spec, schedule = settings.vision_language, settings.schedule
    assert spec
    spec = spec.model_copy(update={"attributes": spec.attributes and run.preset.attributes})
    network = VisionLanguage(spec, run.device, frozen_dtype(run.device, schedule.precision != "float32"))
    for split in splits:  # only their lengths are used, to group like captions
        captions = ((row, example.caption) for row, example in enumerate(split.examples))
        split.targets = {row: [0] * min(len(caption.split()), spec.most_tokens) for row, caption in captions if caption}
    task = VisionLanguageTask(network, spec, names, -(-schedule.batch_size // schedule.accumulate), *splits, shown)
    run.fit(task, schedule.for_corpus(task.size), spec, settings.concepts, settings.neighbours)
    save_weights({name: weight.detach() for name, weight in network.adapters().items()}, folder / ADAPTERS)
    name = str(Path(spec.name).resolve()) if Path(spec.name).is_dir() else spec.name
    stored = spec.model_copy(update={"name": name, "revision": revision_of(spec)})
    return {"kind": "vision-language", "vision_language": stored}
