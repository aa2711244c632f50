"""A model folder's config.json."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from radgloss.networks.specs import DecoderSpec, EncoderSpec, HeadSpec, LanguageSpec, Settings
from radgloss.runtime.options import Method

FORMAT = "radgloss-model"
FORMAT_VERSION = 1

Name = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$")]
RelativeFile = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*(/\w[\w.-]*)?$")]
RuleKind = Literal["expected-f1", "threshold", "per-concept"]
Combination = Literal["union", "mean", "vote"]


class Calibration(Settings):
    """A probability is sigmoid(scale * logit + shift)."""

    scale: float = 1.0
    shift: float = 0.0


class Rule(Settings):
    """How scores become a set of concepts."""

    kind: RuleKind = "threshold"
    threshold: float = 0.5
    thresholds: dict[str, float] = {}  # by CUI, where they differ from `threshold`
    unlisted: float = 0.0  # concepts an image has, on average, that the model does not know
    one_modality: bool = False


class BranchConfig(Settings):
    name: Name
    encoder: EncoderSpec
    head: HeadSpec
    cuis: list[str]
    votes: bool = True  # False for a branch that is kept only for its captioner
    calibration: Calibration = Calibration()
    rule: Rule = Rule()
    domain_threshold: float = 0.0  # on the logit
    reduced_precision: bool = True  # whether bfloat16 kept the features, when the model was built


class Decoding(Settings):
    method: Method = "beam"  # for free captions; grounded ones always use beams
    beams: int = Field(default=6, ge=1, le=64)
    length_penalty: float = 1.0  # for a search that is not steered
    samples: int = Field(default=24, ge=1, le=256)
    temperature: float = Field(default=0.8, gt=0)
    max_words: int = Field(default=30, ge=2, le=200)
    steer: bool = True  # free captions too follow the word evidence; the compact decoder's always do
    # A word earns evidence_weight * (its probability - break_even), on top of its log-probability.
    evidence_weight: float = Field(default=18.0, ge=0)
    break_even: float = Field(default=0.06, ge=0, le=1)


class Grounding(Settings):
    """The probability that a word needs to appear in a grounded caption."""

    setting_bar: float = 0.1  # modality, plane, contrast, region
    structure_bar: float = 0.2  # an organ or a bone, summed over its words
    claim_bar: float = 1.0  # everything else
    aspect_shares: dict[str, float] = {}  # the least that a value must hold of its aspect's probability
    word_bonus: float = 3.0  # what clears its bar is worth saying


class CaptionerConfig(Settings):
    kind: Literal["compact", "language"] = "compact"
    branch: Name
    decoder: DecoderSpec | None = None
    language: LanguageSpec | None = None
    exported_layers: int = 0  # of a BART decoder's graph; 0 for a language model that only PyTorch runs
    concepts: bool = True  # whether it reads them
    neighbours: int = 0  # how many training captions it reads
    decoding: Decoding = Decoding()
    calibration: Calibration = Calibration()
    grounding: Grounding = Grounding()

    @property
    def needs_object_files(self) -> bool:
        return bool(self.language and self.language.objects and not self.language.objects.detector)


class TaughtConcept(Settings):
    """A concept added after training: a linear probe on one branch's embedding."""

    cui: str
    branch: Name
    weights: list[float]
    bias: float


class ModelConfig(Settings):
    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    name: str
    branches: list[BranchConfig] = Field(min_length=1)
    combine: Combination = "union"
    mean_rule: Rule | None = None
    names: dict[str, str] = {}
    captioner: CaptionerConfig | None = None
    taught: list[TaughtConcept] = []
    checksums: dict[RelativeFile, str] = {}
