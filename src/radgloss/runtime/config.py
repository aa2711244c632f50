"""A model folder's config.json."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from radgloss.networks.specs import DecoderSpec, EncoderSpec, HeadSpec, Settings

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
    beams: int = Field(default=6, ge=1, le=64)
    max_words: int = Field(default=30, ge=2, le=200)
    # A word earns evidence_weight * (its probability - break_even), on top of its log-probability.
    evidence_weight: float = Field(default=14.0, ge=0)
    break_even: float = Field(default=0.06, ge=0, le=1)


class Grounding(Settings):
    """The probability that a word needs to appear in a grounded caption."""

    setting_bar: float = 0.1  # modality, plane, contrast, anatomy
    claim_bar: float = 1.0  # everything else
    word_bonus: float = 2.0  # what clears its bar is worth saying


class CaptionerConfig(Settings):
    kind: Literal["compact"] = "compact"
    branch: Name
    decoder: DecoderSpec
    decoding: Decoding = Decoding()
    calibration: Calibration = Calibration()
    grounding: Grounding = Grounding()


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
