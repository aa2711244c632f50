"""A model folder's config.json."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from radgloss.heads.base import Head
from radgloss.heads.kinds import AnyHead
from radgloss.heads.selection import Combination
from radgloss.models.options import Method
from radgloss.networks.specs import DecoderSpec, EncoderSpec, LanguageSpec, VisionLanguageSpec
from radgloss.storage.formats import Settings, StoredFormat, Values

Name = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$")]
RelativeFile = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*(/\w[\w.-]*)?$")]


class BranchConfig(Settings):
    """One encoder, and the heads that read it."""

    name: Name
    encoder: EncoderSpec
    heads: list[Annotated[AnyHead, Field(discriminator="kind")]]
    votes: bool = True  # False for a branch whose concepts an ensemble leaves out
    reduced_precision: bool = True  # whether bfloat16 kept the features, when the model was built
    encoder_in: Name | None = None  # another branch, whose folder holds the encoder that they share

    @property
    def encoder_folder(self) -> str:
        return self.encoder_in or self.name

    def heads_of[H: Head](self, kind: type[H]) -> list[H]:
        return [head for head in self.heads if isinstance(head, kind)]


class Decoding(Settings):
    method: Method = "beam"
    beams: int = Field(default=6, ge=1, le=64)
    length_penalty: float = 1.0  # for a search that is not steered
    samples: int = Field(default=24, ge=1, le=256)
    temperature: float = Field(default=0.8, gt=0)
    max_words: int = Field(default=30, ge=2, le=200)
    steer: bool = True  # follow the word evidence; the compact decoder always does
    # A word earns evidence_weight * (its probability - break_even), on top of its log-probability.
    evidence_weight: float = Field(default=18.0, ge=0)
    break_even: float = Field(default=0.06, ge=0, le=1)


class CaptionerConfig(Settings):
    kind: Literal["compact", "language", "vision-language"] = "compact"
    branch: Name
    decoder: DecoderSpec | None = None
    language: LanguageSpec | None = None
    vision_language: VisionLanguageSpec | None = None
    exported_layers: int = 0  # of a BART decoder's graph; 0 for a language model that only PyTorch runs
    concepts: bool = True  # whether it reads them
    neighbours: int = 0  # how many training captions it reads
    decoding: Decoding = Decoding()

    @property
    def needs_object_files(self) -> bool:
        return bool(self.language and self.language.objects and not self.language.objects.detector)


class ModelConfig(Settings):
    name: str
    branches: list[BranchConfig] = Field(min_length=1)
    combination: Combination = Combination()
    names: dict[str, str] = {}
    captioner: CaptionerConfig | None = None  # for free captions
    borrows_domain_check: bool = False  # the starter's was the stronger
    checksums: dict[RelativeFile, str] = {}

    def heads_of[H: Head](self, kind: type[H]) -> list[H]:
        return [head for branch in self.branches for head in branch.heads_of(kind)]


def _name_the_heads(values: Values) -> Values:
    """Version 1 kept each head's settings in a place of its own."""
    captioner, taught = values["captioner"] or {}, values.pop("taught")
    for branch in values["branches"]:
        concepts = {"labels": branch.pop("cuis"), "network": branch.pop("head")}
        concepts |= {"kind": "concepts", "calibration": branch.pop("calibration"), "rule": branch.pop("rule")}
        branch["heads"] = [{"kind": "domain", "threshold": branch.pop("domain_threshold")}]
        branch["heads"] += [concepts] * bool(concepts["labels"])
        if captioner.get("branch") == branch["name"]:  # its labels are in the lexicon
            branch["heads"].append({"kind": "words", "labels": [], "calibration": captioner.pop("calibration")})
        branch["heads"] += [
            {
                "kind": "taught",
                "name": own["cui"],
                "labels": [own["cui"]],
                "weights": own["weights"],
                "bias": own["bias"],
            }
            for own in taught
            if own["branch"] == branch["name"]
        ]
    captioner.pop("grounding", None)
    values["combination"] = {"method": values.pop("combine"), "rule": values.pop("mean_rule") or {}}
    return values


MODEL_FORMAT = StoredFormat("model", "config.json", ModelConfig, [_name_the_heads])
