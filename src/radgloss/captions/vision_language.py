"""Free captions from a tuned vision-language model, which PyTorch runs."""

import threading
from typing import Any

import torch
from safetensors.torch import load_file

from radgloss.captions.decoding import Guide, by_consensus
from radgloss.captions.prefix import prompt_text
from radgloss.captions.writers import DecoderInputs
from radgloss.hardware import choose_device
from radgloss.models.config import Decoding
from radgloss.models.folder import ModelFolder
from radgloss.networks.captioners.vision_language import VisionLanguage
from radgloss.networks.pretrained import frozen_dtype
from radgloss.networks.specs import VisionLanguageSpec
from radgloss.ontology.words import tokens, whole_sentences
from radgloss.threads import batched

ADAPTERS = "captioner/adapters.safetensors"


def _search(decoding: Decoding, count: int) -> dict[str, Any]:
    if decoding.method == "consensus":
        return {"do_sample": True, "temperature": decoding.temperature, "num_return_sequences": decoding.samples}
    if decoding.method == "greedy" or (beams := max(decoding.beams, count)) == 1:
        return {"do_sample": False, "num_beams": 1, "num_return_sequences": 1}
    return {
        "do_sample": False,
        "num_beams": beams,
        "num_return_sequences": count,
        "length_penalty": decoding.length_penalty,
    }


class VisionLanguageWriter:
    def __init__(self, spec: VisionLanguageSpec, folder: ModelFolder, device: str, exact: bool) -> None:
        self._spec, self._names, self._lock = spec, folder.config.names, threading.Lock()
        place = choose_device(device)
        self._network = VisionLanguage(spec, place, frozen_dtype(place, not exact)).eval()
        weights = load_file(folder.file(ADAPTERS))
        for name, weight in self._network.adapters().items():
            weight.data.copy_(weights[name])
        self._network.merge_adapters()

    def write(self, inputs: DecoderInputs, guide: Guide | None, decoding: Decoding, count: int) -> list[list[str]]:
        prompt, search = self._spec.prompt if inputs.prompt is None else inputs.prompt, _search(decoding, count)
        texts = [
            prompt_text(
                prompt, [self._names.get(cui, cui) for cui in cuis], similar, stated if self._spec.attributes else {}
            )
            for cuis, similar, stated in zip(inputs.concepts, inputs.similar, inputs.attributes, strict=True)
        ]
        # Samples are seeded by their image, and only a chat model reads a padded prompt rightly.
        size, written = len(texts) if self._network.is_chat and not search["do_sample"] else 1, []
        for rows in batched(range(len(texts)), size):
            with self._lock, torch.inference_mode(), torch.random.fork_rng([]):
                torch.manual_seed(inputs.seeds[rows[0]])
                prompts = self._network.prompts([inputs.pictures[row] for row in rows], [texts[row] for row in rows])
                written += self._network.write(prompts, **search)
        groups = list(batched((whole_sentences(*each) for each in written), search["num_return_sequences"]))
        if search["do_sample"]:
            return [[own[at] for at in by_consensus(list(map(tokens, own)))] for own in groups]
        return groups
