"""Finds, checks and seals model folders."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from radgloss.errors import InputError, UsageError, list_faults
from radgloss.files import PathLike, file_digest, text_digest
from radgloss.runtime.config import FORMAT, FORMAT_VERSION, ModelConfig
from radgloss.threads import ordered_map

STARTER = Path(__file__).parent.parent / "starter"
CONFIG = "config.json"
_HUB_ID = re.compile(r"[\w-]+/[\w.-]+")
_NOTES = (CONFIG, "README.md", "training.json", "curves.svg")  # free to edit or delete


@dataclass(frozen=True)
class ModelFolder:
    path: Path
    config: ModelConfig

    def has(self, name: str) -> bool:
        return name in self.config.checksums

    def file(self, name: str) -> Path:
        if not self.has(name):
            raise InputError(f"{self.path}: the model is damaged: {CONFIG} does not list {name}")
        return self.path / name

    @property
    def fingerprint(self) -> str:
        return text_digest(self.config.model_dump_json())

    @property
    def embedding_fingerprint(self) -> str:
        """Equal for two models only if their embeddings can be compared."""
        graphs = (f"{branch.name}/{part}.onnx" for branch in self.config.branches for part in ("encoder", "heads"))
        inputs = [(branch.encoder.steps, branch.encoder.size) for branch in self.config.branches]
        return text_digest(inputs, [self.config.checksums.get(graph) for graph in graphs])


def _download(hub_id: str) -> Path:
    from huggingface_hub import hf_hub_download, snapshot_download

    try:
        config = Path(hf_hub_download(hub_id, CONFIG))
        return Path(snapshot_download(hub_id, allow_patterns=[CONFIG, *_read_config(config.parent).checksums]))
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{hub_id}: no such folder, and not a radgloss model on the hub ({cause})") from None


def _locate(model: PathLike | None) -> Path:
    if model is None or (model == "starter" and not os.path.exists(model)):
        return STARTER
    path = Path(model).expanduser()
    if path.is_dir():
        return path
    # "models/typo" is a mistyped folder when "models" exists, and must not be sent to the hub.
    if isinstance(model, str) and _HUB_ID.fullmatch(model) and not path.parent.exists():
        return _download(model)
    raise InputError(f"{model}: no such model folder")


def _read_config(folder: Path) -> ModelConfig:
    try:
        values = dict(json.loads((folder / CONFIG).read_bytes()))
    except FileNotFoundError:
        raise InputError(f"{folder}: not a model folder: it has no {CONFIG}") from None
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{folder / CONFIG}: the model is damaged ({error})") from None
    if values.get("format") != FORMAT:
        raise InputError(f"{folder}: not a radgloss model")
    if (version := values.get("format_version")) != FORMAT_VERSION:
        raise InputError(
            f"{folder}: has format version {version}, and this radgloss reads {FORMAT_VERSION}; upgrade it"
        )
    try:
        return ModelConfig.model_validate(values)
    except ValidationError as error:
        raise InputError(f"{folder / CONFIG}: the model is damaged ({list_faults(error)})") from None


def open_folder(model: PathLike | None = None) -> ModelFolder:
    path = _locate(model)
    config = _read_config(path)

    def check(name: str) -> None:
        if not (path / name).is_file():
            raise InputError(f"{path / name}: the model is damaged: this file is missing")
        if file_digest(path / name) != config.checksums[name]:
            raise InputError(f"{path / name}: the model is damaged: this file does not match its checksum")

    list(ordered_map(check, config.checksums))
    return ModelFolder(path, config)


def seal(path: Path, config: ModelConfig) -> ModelFolder:
    """Writes the config, with a checksum of every file that is in the folder by now."""
    files = {file.relative_to(path).as_posix(): file for file in sorted(path.rglob("*")) if file.is_file()}
    checksums = {name: file_digest(file) for name, file in files.items() if name not in _NOTES}
    config = config.model_copy(update={"checksums": checksums})
    (path / CONFIG).write_text(config.model_dump_json(indent=1), encoding="utf-8")
    return ModelFolder(path, config)


def check_destination(out: Path, overwrite: bool, marker: str = CONFIG, format_name: str = FORMAT) -> None:
    """Only a folder of the same format is ever replaced, and only on request."""
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    kind = format_name.removeprefix("radgloss-")
    if not (out / marker).is_file() or format_name.encode() not in (out / marker).read_bytes():
        raise UsageError(f"{out}: exists and is not a radgloss {kind}; choose another output")
    if not overwrite:
        raise UsageError(f"{out}: a radgloss {kind} is already there; pass --overwrite to replace it")
