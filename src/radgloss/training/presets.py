"""Presets, and the user's changes to them."""

import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveInt, ValidationError

from radgloss.errors import UsageError, list_faults
from radgloss.heads.base import HeadRecipe
from radgloss.models.config import Decoding
from radgloss.networks.specs import DecoderSpec, EncoderSpec, LanguageSpec, VisionLanguageSpec
from radgloss.storage.formats import Settings

# TOML has no null, so `false` turns these off.
_OPTIONAL = {"captioner", "tuning", "blocks", "patience", "max_steps", "clip", "averaging", "pretrained_learning_rate"}
_OPTIONAL |= {"language", "objects", "qformer", "lora_rank", "first_stage", "teacher", "vision_language"}


class Schedule(Settings):
    epochs: PositiveInt = 15
    max_steps: PositiveInt | None = None  # a budget; the schedule is laid over whichever ends first
    batch_size: PositiveInt = 32
    accumulate: PositiveInt = 1  # a batch is run in this many parts, to save memory
    optimiser: Literal["adam", "adamw"] = "adamw"
    learning_rate: float = Field(default=2e-3, gt=0)
    # For a language model, or an encoder's last block. Default: learning_rate.
    pretrained_learning_rate: float | None = Field(default=None, gt=0)
    layer_decay: float = Field(default=1.0, gt=0, le=1)
    weight_decay: float = Field(default=0.1, ge=0)
    decay: Literal["none", "step", "linear"] = "linear"  # step: a tenth every five epochs; linear has a warm-up
    clip: float | None = Field(default=None, gt=0)
    averaging: float | None = Field(default=None, gt=0, lt=1)  # decay of a moving average of the weights
    best_by: Literal["loss", "micro-f1", "last", "late-mean"] = "loss"  # late-mean: over the second half's epochs
    patience: PositiveInt | None = None
    precision: Literal["auto", "float32", "mixed"] = "auto"

    def for_corpus(self, examples: int) -> Schedule:
        """A small corpus gets smaller batches, so that it still takes enough steps."""
        return self.model_copy(update={"batch_size": min(self.batch_size, max(2, examples // 16))})


class TuningSchedule(Schedule):
    epochs: PositiveInt = 6
    pretrained_learning_rate: float | None = Field(default=1e-4, gt=0)


class Tuning(Settings):
    blocks: PositiveInt | Literal["all"] = "all"  # counted from the last
    augment: bool = False
    balance: bool = False  # rare attribute values are drawn more often, and the images of one large source less
    joint: bool = False  # caption words and the domain check shape the encoder too
    teacher: EncoderSpec | None = None  # a frozen encoder, whose features this one also learns to predict
    teacher_weight: float = Field(default=20.0, gt=0)
    schedule: TuningSchedule = TuningSchedule()


class HeadSchedule(Schedule):
    batch_size: PositiveInt = 128


class CaptionSchedule(Schedule):
    epochs: PositiveInt = 12
    batch_size: PositiveInt = 64
    learning_rate: float = Field(default=4e-3, gt=0)
    clip: float | None = Field(default=1.0, gt=0)
    patience: PositiveInt | None = 3


class Captioning(Settings):
    decoder: DecoderSpec = DecoderSpec()
    language: LanguageSpec | None = None  # in place of the compact decoder
    vision_language: VisionLanguageSpec | None = None  # the same, and it reads the picture for itself
    first_stage: CaptionSchedule | None = None  # BLIP-2's three objectives, for a Q-Former
    shard: bool = False  # spreads a frozen language model over the training processes
    concepts: bool = True  # whether it reads them
    neighbours: int = Field(default=0, ge=0, le=32)  # how many of the nearest training captions it reads
    decoding: Decoding = Decoding()
    schedule: CaptionSchedule = CaptionSchedule()
    most_words: int = Field(default=2000, ge=1, le=50_000)


class Preset(HeadRecipe):
    name: str
    about: str = ""
    encoder: EncoderSpec
    tuning: Tuning | None = None  # None keeps the encoder frozen
    head_starts_at_base_rates: bool = True
    schedule: HeadSchedule = HeadSchedule()  # for heads on cached features
    may_borrow_domain_check: bool = True  # the starter's, where that is the stronger
    captioner: Captioning | None = None
    int8: bool = False  # used only if it keeps the features
    torch_weights: bool = True
    members: list[str] = []  # further presets, which are trained too and blended with this one
    seed: int = Field(default=0, ge=0)

    @property
    def most_words(self) -> int:
        return self.captioner.most_words if self.captioner else 0


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in changes.items():
        if "." in key:
            first, rest = key.split(".", 1)
            key, value = first, {rest: value}
        if isinstance(value, Mapping):
            result[key] = merged(result[key] if isinstance(result.get(key), Mapping) else {}, value)
        else:
            result[key] = None if value is False and key in _OPTIONAL else value
    return result


@cache
def _tables() -> dict[str, dict[str, Any]]:
    tables: dict[str, dict[str, Any]] = {}
    for name, table in tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8")).items():
        tables[name] = merged(tables.get(table.pop("like", None), {}), table | {"name": name})
    return tables


def preset_names() -> list[str]:
    return list(_tables())


def resolve_preset(name: str, changes: Mapping[str, Any] | None = None) -> Preset:
    """`changes` is nested, or has dotted keys such as "encoder.size"."""
    if name not in _tables():
        raise UsageError(f"unknown preset {name!r}; choose from {', '.join(_tables())}")
    table, wanted = _tables()[name], merged({}, changes or {})
    if isinstance(encoder := wanted.get("encoder"), Mapping) and "name" in encoder and "blocks" not in encoder:
        table = merged(table, {"encoder.blocks": None})  # a block count belongs to the encoder that it was set for
    try:
        return Preset.model_validate(merged(table, wanted))
    except ValidationError as error:
        raise UsageError(f"preset {name}: {list_faults(error)}") from None


def only_adds_epochs(before: Any, after: Any, key: str = "") -> bool:
    """Of two presets' fields. True also where they are equal."""
    if isinstance(before, dict) and isinstance(after, dict) and before.keys() == after.keys():
        return all(only_adds_epochs(before[name], after[name], name) for name in before)
    return after >= before if key == "epochs" else after == before


def parse_changes(file: Path | None, assignments: list[str]) -> dict[str, Any]:
    """A TOML file, then KEY=VALUE flags over it."""
    try:
        changes = merged({}, tomllib.loads(file.read_text(encoding="utf-8-sig"))) if file else {}
    except (OSError, ValueError) as error:
        raise UsageError(f"{file}: {error}") from None
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise UsageError(f"--set takes KEY=VALUE, not {assignment!r}")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:  # a bare word is a string
            value = text
        changes = merged(changes, {key.strip(): value})
    return changes
