"""Any image-text-to-text model of transformers, frozen, with LoRA on its language side."""

import re
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from radgloss.errors import require_extra
from radgloss.networks.pretrained import check_room, from_cache_first, loading
from radgloss.networks.specs import VisionLanguageSpec
from radgloss.privacy import import_peft

_NOT_ADAPTED = re.compile(r"vision|visual|image_encoder|audio|lm_head|\.cls\.")
_ANSWER = "\0"
_NO_LABEL = -100


def check_vision_language(spec: VisionLanguageSpec, device: torch.device, dtype: torch.dtype) -> None:
    """Counts the weights from the config alone, before any is downloaded."""
    from transformers import AutoConfig, AutoModelForImageTextToText

    if spec.four_bit:
        require_extra("four-bit", "captioner.vision_language.four_bit", "bitsandbytes")
    with loading(spec.name), torch.device("meta"):
        config = AutoConfig.from_pretrained(spec.name, revision=spec.revision, trust_remote_code=False)
        weights = AutoModelForImageTextToText.from_config(config).num_parameters()
    check_room(spec.name, weights, 0.7 if spec.four_bit else dtype.itemsize, device)


def _pretrained(spec: VisionLanguageSpec, device: torch.device, dtype: torch.dtype) -> tuple[Any, Any]:
    from transformers import AutoModelForImageTextToText, AutoProcessor, BitsAndBytesConfig

    options: dict[str, Any] = {"revision": spec.revision, "trust_remote_code": False}
    processor = AutoProcessor.from_pretrained(spec.name, **options, **spec.processor)
    if spec.four_bit:
        settings = {"bnb_4bit_quant_type": "nf4", "bnb_4bit_compute_dtype": dtype}
        options["quantization_config"] = BitsAndBytesConfig(load_in_4bit=True, **settings)
    return processor, AutoModelForImageTextToText.from_pretrained(spec.name, dtype=dtype, device_map=device, **options)


class VisionLanguage(nn.Module):
    def __init__(self, spec: VisionLanguageSpec, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        peft = import_peft()
        self._spec, self._device, self._dtype = spec, device, dtype
        with loading(spec.name):
            self._processor, self.model = from_cache_first(spec, lambda own: _pretrained(own, device, dtype))
        linear = (name for name, layer in self.model.named_modules() if isinstance(layer, nn.Linear))
        targets = [name for name in linear if not _NOT_ADAPTED.search(name)]
        self.model.requires_grad_(False)
        peft.inject_adapter_in_model(
            peft.LoraConfig(r=spec.lora_rank, lora_alpha=2 * spec.lora_rank, target_modules=targets), self.model
        )
        for weight in self.adapters().values():
            weight.data = weight.data.float()
        self._tokenizer, config = self._processor.tokenizer, self.model.config
        self._tokenizer.padding_side = "left"
        self.is_chat = bool(getattr(self._processor, "chat_template", None))
        self._has_encoder = config.is_encoder_decoder or getattr(config.get_text_config(), "is_encoder_decoder", False)
        marks = sorted({*self._tokenizer.all_special_tokens, *self._tokenizer.get_added_vocab()}, key=len, reverse=True)
        self._marks = re.compile("|".join(re.escape(mark) for mark in marks if not mark.isspace()))
        self._lead, self._end = self._around_answer()
        self.eval()

    def train(self, mode: bool = True) -> Self:
        """The frozen model keeps its statistics, and has no dropout."""
        super().train(False)
        for layer in self.modules():
            if type(layer).__name__ == "Linear4bit":  # on a CPU it would repack its weights, and lose its gradients
                layer.training = True
        return self

    def adapters(self) -> dict[str, Tensor]:
        return {name: weight for name, weight in self.named_parameters() if weight.requires_grad}

    def merge_adapters(self) -> None:
        """For speed. Four bits would round them away."""
        for layer in () if self._spec.four_bit else self.model.modules():
            if hasattr(layer, "lora_A"):
                layer.merge()

    def _plain(self, text: str) -> str:
        """Text that spells a special token, such as <image>, must not act as one."""
        while (spaced := self._marks.sub(lambda mark: f"{mark[0][0]} {mark[0][1:]}".rstrip(), text)) != text:
            text = spaced
        return text

    def _chat(self, prompt: str, answer: str | None = None) -> str:
        turns = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}]
        turns += [{"role": "assistant", "content": [{"type": "text", "text": answer}]}] if answer else []
        return self._processor.apply_chat_template(turns, add_generation_prompt=not answer, tokenize=False)

    def _around_answer(self) -> tuple[str, list[int]]:
        """The text between a prompt and its caption, and the tokens that end the caption."""
        if not self.is_chat:
            end = self._tokenizer.sep_token_id if self._tokenizer.eos_token_id is None else self._tokenizer.eos_token_id
            return " " * (not self._has_encoder), [end]
        before, _, after = self._chat("?", _ANSWER).partition(_ANSWER)
        lead = before.removeprefix(self._chat("?")) if before.startswith(self._chat("?")) else ""
        return lead, self._tokenizer.encode(after.strip(), add_special_tokens=False) or [self._tokenizer.eos_token_id]

    def prompts(self, pictures: Sequence[np.ndarray], texts: Sequence[str]) -> dict[str, Tensor]:
        images, texts = [Image.fromarray(each).convert("RGB") for each in pictures], list(map(self._plain, texts))
        if not self.is_chat:
            return dict(self._processor(images=images, text=texts, padding=True, return_tensors="pt"))
        chats = list(map(self._chat, texts))
        has_start = chats[0].startswith(self._tokenizer.bos_token or _ANSWER)
        options = {"padding": True, "add_special_tokens": not has_start, "return_tensors": "pt"}
        return dict(self._processor(images=[[each] for each in images], text=chats, **options))

    def _answer(self, caption: str) -> Tensor:
        tokens = self._tokenizer.encode(self._lead + self._plain(" ".join(caption.split())), add_special_tokens=False)
        return torch.tensor([*tokens, *self._end][: self._spec.most_tokens])

    def with_captions(self, inputs: dict[str, Tensor], captions: Sequence[str]) -> dict[str, Tensor]:
        """Only a caption's tokens count in the loss."""
        answers, ids = list(map(self._answer, captions)), inputs["input_ids"]
        if self._has_encoder:
            return inputs | {"labels": pad_sequence(answers, True, _NO_LABEL)}
        kept = inputs["attention_mask"].bool()
        if not self.is_chat:
            kept[:, -1] &= ids[:, -1] != self._end[0]

        def joined(prompts: Tensor, tails: Sequence[Tensor], padding: int = 0) -> Tensor:
            rows = [torch.cat([row[own], tail]) for row, own, tail in zip(prompts, kept, tails, strict=True)]
            return pad_sequence(rows, True, padding)

        by_token = (name for name, own in inputs.items() if own.shape == ids.shape)
        longer = {
            name: joined(inputs[name], [torch.full_like(each, name == "attention_mask") for each in answers])
            for name in by_token
        }
        longer["input_ids"] = joined(ids, answers, self._tokenizer.pad_token_id)
        if self.model.config.model_type == "blip":  # as its `generate` does
            longer["input_ids"][:, 0] = self.model.config.text_config.bos_token_id
        return inputs | longer | {"labels": joined(torch.full_like(ids, _NO_LABEL), answers, _NO_LABEL)}

    def _placed(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return {
            name: own.to(self._device, self._dtype if own.is_floating_point() else None) for name, own in inputs.items()
        }

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        return self.model(**self._placed(inputs)).loss

    def write(self, inputs: dict[str, Tensor], **search: Any) -> list[tuple[str, bool]]:
        """Each sequence's text, and whether it was cut short."""
        from transformers import NoRepeatNGramLogitsProcessor

        is_blip, no_repeats = self.model.config.model_type == "blip", NoRepeatNGramLogitsProcessor(3)
        start = 1 if self._has_encoder else inputs["input_ids"].shape[1] - is_blip
        search |= {} if is_blip else {"eos_token_id": self._end[-1]}
        # Within the caption only, since it may well repeat its prompt.
        search["logits_processor"] = [lambda tokens, scores: no_repeats(tokens[:, start:], scores)]
        rows = self.model.generate(**self._placed(inputs), max_new_tokens=self._spec.most_tokens, **search)
        return [
            (self._tokenizer.decode(row, skip_special_tokens=True), self._end[-1] not in row)
            for row in rows[:, start:].tolist()
        ]
