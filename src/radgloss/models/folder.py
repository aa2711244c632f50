"""Finds, checks and seals model folders."""

import json
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from radgloss.errors import InputError
from radgloss.models.config import MODEL_FORMAT, BranchConfig, ModelConfig
from radgloss.storage.files import PathLike, file_digest, replacing_folder, text_digest
from radgloss.threads import ordered_map

STARTER = Path(__file__).parent.parent / "starter"
FITTED_ON = "fitted_on.npy"  # in a branch's folder: the start of each training image's hash
_HUB_PREFIX = "hf:"
ENCODER_FILES = ("encoder.onnx", "encoder.safetensors", "architecture.json")  # in a branch's folder
RECORD, OUT_OF_FOLD, CHECKPOINTS = "training.json", "out-of-fold.npz", "checkpoints"
NOTES = ("README.md", RECORD, "curves.svg", OUT_OF_FOLD)  # free to edit or delete, as the checkpoints are


@dataclass(frozen=True)
class ModelFolder:
    path: Path
    config: ModelConfig

    def has(self, name: str) -> bool:
        return name in self.config.checksums

    def file(self, name: str) -> Path:
        if not self.has(name):
            raise MODEL_FORMAT.damaged(self.path, f"{MODEL_FORMAT.file} does not list {name}")
        return self.path / name

    @cached_property
    def fingerprint(self) -> str:
        return text_digest(self.config.model_dump_json())

    def encoder_fingerprint(self, branch: BranchConfig) -> str:
        """Equal for two branches that give the same features, whatever their heads."""
        graph = self.config.checksums.get(f"{branch.encoder_folder}/encoder.onnx")
        return text_digest(branch.encoder.steps, branch.encoder.size, graph)

    @property
    def embedding_fingerprint(self) -> str:
        """Equal for two models whose embeddings can be compared. The heads' graph scales them."""
        pairs = ((f"{each.encoder_folder}/encoder.onnx", f"{each.name}/heads.onnx") for each in self.config.branches)
        inputs = [(branch.encoder.steps, branch.encoder.size) for branch in self.config.branches]
        return text_digest(inputs, [self.config.checksums.get(graph) for pair in pairs for graph in pair])

    @property
    def record(self) -> dict[str, Any]:
        """How it was trained. Empty if that note has gone, or cannot be read."""
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads((self.path / RECORD).read_bytes()))
        return {}

    def fitted_on(self) -> set[int]:
        """Empty for a model of format version 1."""
        files = (name for name in self.config.checksums if name.endswith(FITTED_ON))
        return {each for name in files for each in np.load(self.file(name), allow_pickle=False).tolist()}


def _download(hub_id: str) -> Path:
    from huggingface_hub import hf_hub_download, snapshot_download

    try:
        config = MODEL_FORMAT.read(Path(hf_hub_download(hub_id, MODEL_FORMAT.file)).parent)
        return Path(snapshot_download(hub_id, allow_patterns=[MODEL_FORMAT.file, *config.checksums]))
    except Exception as error:
        raise InputError(f"{hub_id}: not a radgloss model on the hub ({' '.join(str(error).split())[:200]})") from None


def _locate(model: PathLike | None) -> Path:
    if model is None or (model == "starter" and not os.path.exists(model)):
        return STARTER
    if (path := Path(model).expanduser()).is_dir():
        return path
    if os.fspath(model).startswith(_HUB_PREFIX):
        return _download(os.fspath(model).removeprefix(_HUB_PREFIX).lstrip("/"))
    raise InputError(f"{model}: no such model folder; a model on the hub is written {_HUB_PREFIX}OWNER/NAME")


def open_folder(model: PathLike | None = None) -> ModelFolder:
    config = MODEL_FORMAT.read(path := _locate(model))

    def check(name: str) -> None:
        if not (path / name).is_file():
            raise MODEL_FORMAT.damaged(path / name, "this file is missing")
        if file_digest(path / name) != config.checksums[name]:
            raise MODEL_FORMAT.damaged(path / name, "this file does not match its checksum")

    list(ordered_map(check, config.checksums))
    return ModelFolder(path, config)


def seal(path: Path, config: ModelConfig) -> ModelFolder:
    """Writes the config, with a checksum of every file that is in the folder by now."""
    files = {file.relative_to(path).as_posix(): file for file in sorted(path.rglob("*")) if file.is_file()}
    checksums = {name: file_digest(file) for name, file in files.items() if name not in (MODEL_FORMAT.file, *NOTES)}
    MODEL_FORMAT.write(path, config := config.model_copy(update={"checksums": checksums}))
    return ModelFolder(path, config)


def model_files(path: Path) -> list[str]:
    """Those that radgloss wrote."""
    with suppress(InputError):
        checkpoints = (f"{CHECKPOINTS}/{file.name}" for file in path.glob(f"{CHECKPOINTS}/*.checkpoint"))
        return [*MODEL_FORMAT.read(path).checksums, *checkpoints, *NOTES, MODEL_FORMAT.file]
    return [*NOTES, MODEL_FORMAT.file]


def copy_files(model: ModelFolder, part: str, target: Path, wanted: Callable[[str], bool] = bool) -> None:
    """Those in one of its folders, less any that a user has put there."""
    target.mkdir(exist_ok=True)
    for name in model.config.checksums:
        if name.startswith(f"{part}/") and wanted(name.removeprefix(f"{part}/")):
            model.file(name).copy_into(target)


def new_model(out: Path) -> AbstractContextManager[Path]:
    """Inside `workspace(out)`, gives the folder to fill."""
    return replacing_folder(out, model_files(out))
