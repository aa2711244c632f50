"""A pretrained language model that reads an image's tokens, its objects and a text, and writes a caption."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from radgloss.errors import UsageError
from radgloss.networks.captioners.qformer import QFormer
from radgloss.networks.specs import LanguageSpec
from radgloss.networks.standardise import Standardise
from radgloss.privacy import import_peft


class Bridge(nn.Module):
    """Brings image tokens and objects to the width and the scale of the language model's embeddings."""

    scale: Tensor

    def __init__(self, spec: LanguageSpec, image_width: int, region_width: int, embeddings: Tensor) -> None:
        super().__init__()
        width = embeddings.shape[1]
        self.register_buffer("scale", embeddings.detach().float().std())
        self.standard_image = Standardise(image_width)
        self.qformer = QFormer(spec.qformer, image_width, spec.dropout) if spec.qformer else None
        self.image = nn.Linear(spec.qformer.width if spec.qformer else image_width, width)
        if spec.objects:
            self.standard_region = Standardise(region_width)
            self.region, self.box = nn.Linear(region_width, width), nn.Linear(4, width)

    def forward(self, tokens: Tensor, objects: Tensor | None) -> Tensor:
        tokens = self.standard_image.standardised(tokens)
        parts = [self.image(self.qformer(tokens) if self.qformer else tokens)]
        if objects is not None:
            regions = self.standard_region.standardised(objects[..., :-4])
            parts.append(self.region(regions) + self.box(objects[..., -4:]))
        return torch.cat(parts, 1).float() * self.scale


class _ChosenOutputs(nn.Module):
    """Scores only the tokens that captions use, which are a small part of the vocabulary."""

    chosen: Tensor

    def __init__(self, whole: nn.Linear, chosen: Sequence[int]) -> None:
        super().__init__()
        self.weight, self.bias = whole.weight, whole.bias
        self.register_buffer("chosen", torch.tensor(chosen))

    def forward(self, hidden: Tensor) -> Tensor:
        bias = None if self.bias is None else self.bias[self.chosen]
        return functional.linear(hidden, self.weight.index_select(0, self.chosen), bias)


class Progress:
    """A caption search's state: transformers' cache, and what goes with each of its rows."""

    def __init__(self, cache: Any, mask: Tensor, memory: Tensor | None) -> None:
        self.cache, self.mask, self.memory = cache, mask, memory

    def __len__(self) -> int:
        return len(self.mask)

    def __getitem__(self, rows: Any) -> Progress:
        rows = torch.as_tensor(rows, device=self.mask.device)
        if self.cache is not None:
            self.cache.reorder_cache(rows)
        return Progress(self.cache, self.mask[rows], None if self.memory is None else self.memory[rows])


class LanguageCaptioner(nn.Module):
    """Caption tokens are numbered by their place in `vocabulary`. Number 0 ends a caption.

    `opening` is the tokenizer's ids that come before a caption. Number 0 is read as the last of them; the others get
    the numbers after the vocabulary's.
    """

    read_as: Tensor

    def __init__(
        self,
        spec: LanguageSpec,
        model: Any,
        image_width: int,
        region_width: int,
        vocabulary: Sequence[int],
        opening: Sequence[int],
    ) -> None:
        super().__init__()
        self.model, self.is_causal = model, not model.config.is_encoder_decoder
        self.bridge = Bridge(spec, image_width, region_width, model.get_input_embeddings().weight)
        self.register_buffer("read_as", torch.tensor([opening[-1], *vocabulary[1:], *opening[:-1]]))
        self.lead = range(len(vocabulary), len(self.read_as))
        model.requires_grad_(not self.is_causal)
        if spec.lora_rank:
            if not self.is_causal:
                raise UsageError(f"{spec.name} is tuned whole; captioner.language.lora_rank is for causal models")
            peft = import_peft()
            lora = peft.LoraConfig(r=spec.lora_rank, lora_alpha=2 * spec.lora_rank, target_modules="all-linear")
            peft.inject_adapter_in_model(lora, model)
            for weight in filter(lambda weight: weight.requires_grad, model.parameters()):
                weight.data = weight.data.float()
        model.set_output_embeddings(_ChosenOutputs(model.get_output_embeddings(), vocabulary))
        if hasattr(model, "final_logits_bias"):
            model.final_logits_bias = model.final_logits_bias[:, vocabulary]
        arguments = inspect.signature(model.forward).parameters
        self._cache_name = "cache" if "cache" in arguments else "past_key_values"  # renamed within transformers 5
        self._takes_positions = "position_ids" in arguments

    def prefix(self, tokens: Tensor, text: Tensor, order: Tensor, objects: Tensor | None = None) -> Tensor:
        """`order` picks each row's own parts out of the padded ones."""
        words = self.model.get_input_embeddings()(text)
        parts = torch.cat([self.bridge(tokens, objects).to(words.dtype), words], 1)
        return parts.gather(1, order[..., None].expand(-1, -1, parts.shape[2]))

    def _continue(self, embeddings: Tensor, mask: Tensor, **options: Any) -> Any:
        if self._takes_positions:
            options["position_ids"] = (mask.cumsum(1) - 1).clamp(min=0)[:, -embeddings.shape[1] :]
        return self.model(inputs_embeds=embeddings, attention_mask=mask, **options)

    def _embed(self, previous: Tensor) -> Tensor:
        return self.model.get_input_embeddings()(self.read_as[previous])

    def forward(self, previous: Tensor, mask: Tensor, **inputs: Tensor) -> Tensor:
        prefix, length = self.prefix(**inputs), previous.shape[1]
        previous = torch.cat([previous.new_tensor(self.lead).expand(len(previous), -1), previous], 1)
        if not self.is_causal:
            given = {"inputs_embeds": prefix, "attention_mask": mask, "decoder_input_ids": self.read_as[previous]}
            return self.model(**given, use_cache=False).logits[:, -length:]
        whole, mask = (
            torch.cat([prefix, self._embed(previous)], 1),
            functional.pad(mask, (0, previous.shape[1]), value=1),
        )
        return self._continue(whole, mask, use_cache=False).logits[:, -length:]

    def begin(self, mask: Tensor, **inputs: Tensor) -> Progress:
        prefix = self.prefix(**inputs)
        if self.is_causal:
            return Progress(self._continue(prefix, mask, use_cache=True)[self._cache_name], mask, None)
        return Progress(None, mask, self.model.get_encoder()(inputs_embeds=prefix, attention_mask=mask)[0])

    def step(self, progress: Progress, previous: Tensor) -> tuple[Tensor, Progress]:
        mask, options = progress.mask, {self._cache_name: progress.cache, "use_cache": True}
        if self.is_causal:
            mask = functional.pad(mask, (0, 1), value=1)
            outputs = self._continue(self._embed(previous[:, None]), mask, **options)
        else:
            options |= {"encoder_outputs": (progress.memory,), "attention_mask": mask}
            outputs = self.model(decoder_input_ids=self.read_as[previous[:, None]], **options)
        return outputs.logits[:, 0].float().log_softmax(1), Progress(outputs[self._cache_name], mask, progress.memory)
