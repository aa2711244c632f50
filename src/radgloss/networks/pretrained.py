"""Loading language models and detectors through transformers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache

from radgloss.errors import RadglossError, UsageError
from radgloss.hardware import free_memory, has_fast_bfloat16
from radgloss.networks.captioners.flax import FLAX_WEIGHTS, read_flax
from radgloss.networks.specs import LanguageSpec, VisionLanguageSpec

_USUAL_FOLDERS = ("model", "models", "checkpoints", "weights", "runs", "out", "output", "outputs")
_BYTES_A_TUNED_WEIGHT = 20  # itself, its gradient, Adam's two moments and the best epoch's copy


def refuse_missing_folder(name: str) -> None:
    """A mistyped folder must not be sent to the hub as an id."""
    path = Path(name).expanduser()
    is_path = name.startswith((".", "~")) or path.is_absolute() or name.partition("/")[0].lower() in _USUAL_FOLDERS
    if (is_path or (len(path.parts) > 1 and path.parent.is_dir())) and not path.exists():
        raise UsageError(f"{name}: no such folder")


@contextmanager
def quietly() -> Iterator[None]:
    from transformers.utils import logging

    level = logging.get_verbosity()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)


@contextmanager
def loading(name: str, advice: str = "") -> Iterator[None]:
    """Keeps transformers quiet, and turns its failures into one line."""
    refuse_missing_folder(name)
    try:
        with quietly():
            yield
    except RadglossError:
        raise
    except Exception as error:  # the hub, tokenizers and transformers each have their own kinds
        raise UsageError(f"{name}: cannot be loaded ({' '.join(str(error).split())[:250]}){advice}") from error


def _model_class(config: Any) -> Any:
    from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

    return AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM


def frozen_dtype(device: torch.device, reduced_precision: bool) -> torch.dtype:
    return torch.bfloat16 if reduced_precision and has_fast_bfloat16(device) else torch.float32


def language_config(spec: LanguageSpec) -> Any:
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(spec.name, revision=spec.revision, trust_remote_code=False)
    for name in ("dropout", "dropout_rate") if config.is_encoder_decoder else ():
        if hasattr(config, name):
            setattr(config, name, spec.dropout)
    return config


def empty_language_model(config: Any) -> Any:
    return _model_class(config).from_config(config, dtype=torch.float32, trust_remote_code=False)


def check_fits(spec: LanguageSpec, device: torch.device, dtype: torch.dtype, shards: int = 1) -> None:
    """Counts the weights from the config alone, before any is downloaded."""
    with loading(spec.name), torch.device("meta"):
        if hasattr(config := language_config(spec), "vision_config"):
            advice = f"--preset vlm --set captioner.vision_language.name={spec.name}"
            raise UsageError(f"{spec.name}: reads pictures for itself, so train it with {advice}")
        weights = empty_language_model(config).num_parameters()
    check_room(
        spec.name, weights, _BYTES_A_TUNED_WEIGHT if config.is_encoder_decoder else dtype.itemsize / shards, device
    )


def check_room(name: str, weights: int, bytes_each: float, device: torch.device) -> None:
    if (needed := weights * bytes_each) > (free := free_memory(device)):
        raise UsageError(
            f"language model {name}: its {weights / 1e9:.1f} billion weights need {needed / 1e9:.0f} GB, and the "
            f"{device.type} has {free / 1e9:.0f} GB free. Choose a smaller one"
        )


def _flax_file(spec: LanguageSpec) -> Path | None:
    from transformers.utils import cached_file

    found = cached_file(spec.name, FLAX_WEIGHTS, revision=spec.revision, _raise_exceptions_for_missing_entries=False)
    return Path(found) if found else None


def load_language_model(spec: LanguageSpec, dtype: torch.dtype) -> Any:
    """`dtype` applies to a model that stays frozen."""
    config = language_config(spec)
    dtype = torch.float32 if config.is_encoder_decoder else dtype
    options = {"config": config, "revision": spec.revision, "dtype": dtype, "trust_remote_code": False}
    try:
        return _model_class(config).from_pretrained(spec.name, **options)
    except OSError:
        if config.model_type != "t5" or not (file := _flax_file(spec)):
            raise
    return type(empty_language_model(config)).from_pretrained(
        None, config=config, state_dict=read_flax(file), dtype=dtype
    )


def revision_of(spec: LanguageSpec | VisionLanguageSpec) -> str | None:
    """The hub commit of a model that has been downloaded. A folder has none."""
    if Path(spec.name).is_dir():
        return None
    return Path(hf_hub_download(spec.name, "config.json", revision=spec.revision, local_files_only=True)).parent.name


def text_vectors(network: Any, tokenizer: Any, texts: Sequence[str]) -> torch.Tensor:
    """Of an image-text model. SigLIP was trained on lower case, padded to the full length, with no mask."""
    is_siglip, limit = "siglip" in network.config.model_type, network.config.text_config.max_position_embeddings
    texts, padding = ([text.lower() for text in texts], "max_length") if is_siglip else (list(texts), "longest")
    options = {"truncation": True, "max_length": limit, "return_attention_mask": not is_siglip, "return_tensors": "pt"}
    tokens = tokenizer(texts, padding=padding, **options).to(network.device)
    return torch.nn.functional.normalize(network.get_text_features(**tokens).pooler_output.float())


def from_cache_first[S: LanguageSpec | VisionLanguageSpec, T](spec: S, load: Callable[[S], T]) -> T:
    """A pinned model that is here is loaded as a folder. By id, transformers asks the hub even when told not to."""
    if spec.revision and isinstance(
        config := try_to_load_from_cache(spec.name, "config.json", revision=spec.revision), str
    ):
        with suppress(OSError, ValueError):  # some of its files are not here
            return load(cast(S, spec.model_copy(update={"name": str(Path(config).parent), "revision": None})))
    return load(spec)
