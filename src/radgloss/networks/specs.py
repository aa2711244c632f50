"""What defines each network. Presets and model folders both hold these; reading them needs no PyTorch."""

from typing import Literal

from pydantic import Field

from radgloss.preprocessing.steps import Step
from radgloss.storage.formats import Settings


class EncoderSpec(Settings):
    name: str  # "timm/NAME", "open_clip/NAME", or a transformers id or folder
    size: int = Field(default=224, ge=16, le=2048)
    steps: tuple[Step, ...] = ("white-border",)
    pooling: Literal["mean", "gem", "cls", "cls+mean"] = "mean"
    blocks: int | None = Field(default=None, ge=1)  # keep only a vision transformer's first blocks
    pretrained: bool = True
    options: dict[str, int | float | bool | str | list[int]] = {}  # passed to the library that builds it


class HeadSpec(Settings):
    kind: Literal["compact", "linear", "three-layer", "kclip", "neighbours"] = "compact"
    width: int = Field(default=512, ge=8)
    dropout: float = Field(default=0.3, ge=0, lt=1)
    k: int = Field(default=32, ge=1)  # concepts that kclip retrieves, or neighbours that vote


class DecoderSpec(Settings):
    width: int = Field(default=384, ge=8)
    word_width: int = Field(default=192, ge=8)
    dropout: float = Field(default=0.3, ge=0, lt=1)


class ObjectSpec(Settings):
    detector: str | None = "facebook/detr-resnet-50"  # None: the features come from VinVL's files
    size: int = Field(default=512, ge=32, le=2048)
    most: int = Field(default=36, ge=1, le=100)


class QFormerSpec(Settings):
    queries: int = Field(default=64, ge=1)
    width: int = Field(default=768, ge=8)
    layers: int = Field(default=12, ge=1)


class LanguageSpec(Settings):
    """An encoder-decoder is tuned whole and stored. A causal model stays frozen, and is only named."""

    name: str  # a transformers id or folder
    revision: str | None = None
    dropout: float = Field(default=0.2, ge=0, lt=1)
    most_tokens: int = Field(default=40, ge=2, le=512)
    objects: ObjectSpec | None = None
    qformer: QFormerSpec | None = None
    lora_rank: int | None = Field(default=None, ge=1)
    prompt: str = ""


class VisionLanguageSpec(Settings):
    """An image-text-to-text model. It stays frozen and is only named; its LoRA weights are stored."""

    name: str = "HuggingFaceTB/SmolVLM-256M-Instruct"  # a transformers id or folder
    revision: str | None = None
    lora_rank: int = Field(default=16, ge=1)
    four_bit: bool = False
    most_tokens: int = Field(default=48, ge=2, le=512)
    prompt: str = "Write this figure's caption."
    attributes: bool = True  # whether the prompt holds them
    processor: dict[str, int | float | bool | str | dict[str, int]] = {}  # passed to AutoProcessor
