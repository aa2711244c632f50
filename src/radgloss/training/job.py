"""One call of `train`, and the writing of one model folder from one recipe."""

import json
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from radgloss.datasets.examples import Example
from radgloss.errors import UsageError
from radgloss.inference.model import load
from radgloss.models.config import ModelConfig
from radgloss.models.folder import CHECKPOINTS, RECORD, ModelFolder, new_model, open_folder, seal
from radgloss.progress import log
from radgloss.storage.files import text_digest, workspace, workspace_of
from radgloss.training.captioners.stage import fit_captioner
from radgloss.training.card import measure, write_card
from radgloss.training.curves import write_curves
from radgloss.training.presets import Preset
from radgloss.training.processes import Processes
from radgloss.training.splits import Splits, content_hashes
from radgloss.training.stages import TrainingRun
from radgloss.training.tracking import tracking


@dataclass
class Job:
    """`out` is claimed for it already."""

    out: Path
    processes: Processes
    names: dict[str, str]  # of concepts
    text: list[Example]
    objects: list[str]
    about_data: str
    log_with: Sequence[str]
    overwrite: bool
    _frozen_encoders: dict[str, ModelFolder] = field(default_factory=dict)

    def _take_over(self, run: TrainingRun, out: Path) -> None:
        """A finished run goes on from the checkpoints in its folder."""
        if open_folder(out).record.get("inputs") != run.inputs_digest:
            if self.overwrite:
                return
            raise UsageError(f"{out}: was trained on other images or labels; pass --overwrite to replace it")
        for file in out.glob(f"{CHECKPOINTS}/*.checkpoint") if self.processes.is_main else ():
            if not (workspace_of(out) / file.name).exists():
                file.copy_into(workspace_of(out))

    def _fill(self, folder: Path, run: TrainingRun, earlier: ModelFolder | None) -> ModelConfig:
        preset = run.preset
        labels = getattr(run.heads.get("concepts"), "labels", ())
        names = {cui: self.names[cui] for cui in labels if self.names.get(cui)}
        reduced_precision = run.encode(folder, self._frozen_encoders.get(_encoder_key(preset)))
        run.fit_heads()
        return ModelConfig(
            name=preset.name,
            branches=[run.finish_branch(folder, reduced_precision)],
            names=names,
            captioner=fit_captioner(run, folder, self.text, names, self.objects),
            borrows_domain_check=bool(earlier and earlier.config.borrows_domain_check),
        )

    def _write_notes(self, folder: Path, run: TrainingRun, is_refit: bool) -> None:
        splits = run.splits
        record = {
            "preset": run.preset.model_dump(mode="json"),
            "images": {"train": len(splits.train), "valid": len(splits.valid), "skipped": splits.skipped},
            "inputs": run.inputs_digest,
            "trained_on_valid_too": is_refit,
            "extra_captions": len(self.text),
            "device": self.processes.device.type,
            "processes": self.processes.size,
            "curves": run.curves,
        }
        (folder / RECORD).write_text(json.dumps(record, indent=1), encoding="utf-8")
        write_curves(folder, run.curves)

    def fit(
        self,
        preset: Preset,
        splits: Splits,
        out: Path,
        earlier: ModelFolder | None = None,
        continues: bool = False,
        speaks: bool = True,
    ) -> None:
        """With `earlier`, it is a refit of that model, and valid is among the training images.

        One that never `speaks` only lends its probabilities to a mean, so its statements need no measuring.
        """
        is_main, is_whole = self.processes.is_main, out == self.out
        log.info("Training %s on %d images, with %d for validation", preset.name, len(splits.train), len(splits.valid))
        with ExitStack() as stack:
            if is_main and not is_whole:
                stack.enter_context(workspace(out))
            run = TrainingRun(preset, splits, self.processes, workspace_of(out), earlier)
            if continues:
                self._take_over(run, out)
            title = self.out.name if is_whole else f"{self.out.name}-{out.name.partition('.')[0]}"
            logs, fields = self.out.parent / "logs", preset.model_dump(mode="json")
            run.report = stack.enter_context(tracking(self.log_with if is_main else (), logs, title, fields))
            run.tune_encoder()
            with new_model(out) if is_main else tempfile.TemporaryDirectory() as place:
                config = self._fill(folder := Path(place), run, earlier)
                if not is_main:
                    return
                seal(folder, config)
                self._write_notes(folder, run, bool(earlier))
                checkpoints = run.used_checkpoints if is_whole and preset.torch_weights and not earlier else []
                del run
                device = str(self.processes.device) if preset.torch_weights else "cpu"
                if speaks and not earlier:
                    measure(folder, splits.held_out, splits.valid, preset.may_borrow_domain_check, device)
                if is_whole:
                    about = preset.about + ", refitted on train and valid together" * bool(earlier)
                    valid = [] if earlier else splits.valid
                    write_card(load(folder, device), splits.tests, valid, self.objects, about, self.about_data)
                for checkpoint in checkpoints:
                    (folder / CHECKPOINTS).mkdir(exist_ok=True)
                    checkpoint.move_into(folder / CHECKPOINTS)
            for checkpoint in workspace_of(out).glob("*.checkpoint"):
                checkpoint.unlink()

    def fit_part(
        self, name: str, preset: Preset, splits: Splits, earlier: ModelFolder | None = None, speaks: bool = True
    ) -> ModelFolder:
        """A model on the way to the result. One that an interrupted run had finished is used as it is."""
        labels = [(each.caption, each.cuis, each.prompt, each.attributes) for each in splits.train + splits.valid]
        key = text_digest(preset, content_hashes(splits.train + splits.valid), labels, self.text, self.objects)
        if not self.processes.broadcast((out := workspace_of(self.out) / "parts" / f"{name}.{key}").exists()):
            self.fit(preset, splits, out, earlier, speaks=speaks)
            self.processes.wait()
        if not preset.tuning:
            self._frozen_encoders.setdefault(_encoder_key(preset), open_folder(out))
        return open_folder(out)


def _encoder_key(preset: Preset) -> str:
    return text_digest(preset.encoder, preset.int8, preset.tuning, preset.encoder.pretrained or preset.seed)
