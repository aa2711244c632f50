"""What a language model reads before it writes. Training and inference both build it here."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from radgloss.networks.specs import LanguageSpec
from radgloss.ontology.attributes import attribute_order

_MOST_TEXT_TOKENS = 256


class Tokenizer:
    """From the files in a folder. Only a tokenizer with no tokenizer.json, such as BioGPT's, needs transformers."""

    encode: Callable[[str], list[int]]
    decode: Callable[[list[int]], str]

    def __init__(self, folder: Path) -> None:
        tool: Any
        if (folder / "tokenizer.json").exists():
            import tokenizers

            tool = tokenizers.Tokenizer.from_str((folder / "tokenizer.json").read_text(encoding="utf-8"))
            tool.no_padding()
            tool.no_truncation()
            tool.encode_special_tokens = True  # "</s>" in a caption or a prompt stays text
            self.encode = lambda text: tool.encode(text, add_special_tokens=False).ids
        else:
            from transformers import AutoTokenizer

            tool = AutoTokenizer.from_pretrained(folder, trust_remote_code=False, split_special_tokens=True)
            self.encode = lambda text: tool.encode(text, add_special_tokens=False)
        self.decode = tool.decode
        self._lead = len(self.encode("the"))

    def after_a_word(self, text: str) -> list[int]:
        """Tokenizers spell the start of a text in their own ways, so captions are spelled as if in mid-sentence."""
        return self.encode(f"the{text}")[self._lead :]


def prompt_text(
    prompt: str, concepts: Sequence[str], similar: Sequence[str], attributes: Mapping[str, Sequence[str]] = {}
) -> str:
    lines = [f"Similar: {caption}" for caption in reversed(similar)]
    stated = (name for name in sorted(attributes, key=attribute_order) if attributes[name])
    lines.append("; ".join(f"{name}: {', '.join(attributes[name])}" for name in stated))
    return "\n".join(filter(None, [*lines, f"Concepts: {'; '.join(concepts)}" if concepts else "", prompt]))


def arrange(
    spec: LanguageSpec, tokens: np.ndarray, objects: np.ndarray | None, texts: Sequence[list[int]], pad_first: bool
) -> dict[str, np.ndarray]:
    """The network's inputs. Each row's padding is moved to one end, so its positions do not depend on its batch."""
    inputs = {"tokens": tokens.astype(np.float32, copy=False)}
    present = [np.ones((len(tokens), spec.qformer.queries if spec.qformer else tokens.shape[1]), bool)]
    if objects is not None:
        objects = objects[:, : max(1, int((objects[..., -1] > 0).sum(1).max()))]
        inputs["objects"] = objects[..., :-1].astype(np.float32)
        present.append(objects[..., -1] > 0)
    texts = [text[-_MOST_TEXT_TOKENS:] for text in texts]
    lengths = np.array([len(text) for text in texts])
    present.append(np.arange(max(1, lengths.max())) < lengths[:, None])
    inputs["text"] = np.zeros(present[-1].shape, np.int64)
    inputs["text"][present[-1]] = [token for text in texts for token in text]

    whole = np.hstack(present)
    longest = whole.sum(1).max()
    order = np.argsort(whole if pad_first else ~whole, 1, stable=True)
    order = order[:, -longest:] if pad_first else order[:, :longest]
    return inputs | {"order": np.ascontiguousarray(order), "mask": np.take_along_axis(whole, order, 1).astype(np.int64)}
