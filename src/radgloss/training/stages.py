"""The stages of one training run, each of which adds to the model folder."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from radgloss.errors import InputError, UsageError
from radgloss.files import file_digest, text_digest
from radgloss.images.preprocessing import prepare
from radgloss.images.reader import read_image
from radgloss.images.sources import Source
from radgloss.networks.encoders import Encoder, EncoderGraph
from radgloss.networks.heads import FeedForward, Heads, KClipMed, Neighbours
from radgloss.progress import log
from radgloss.runtime.config import BranchConfig, Calibration, Rule
from radgloss.runtime.graphs import Graph, OnnxGraph
from radgloss.runtime.torch_engine import TorchGraph
from radgloss.threads import ordered_map
from radgloss.training.export import export_encoder, export_graph, save_weights
from radgloss.training.features import FeatureStore
from radgloss.training.head_tasks import CachedFeatureTask, FineTuningTask
from radgloss.training.loop import History, Task, Trainer
from radgloss.training.presets import Preset, Schedule
from radgloss.training.rules import fit_decision, fit_domain_threshold
from radgloss.training.splits import Splits
from radgloss.training.targets import Targets, concept_names, evidence_names
from radgloss.training.team import Team

BRANCH = "main"
_SAMPLE_IMAGES = 128
_BACKGROUND_IMAGES = 256
_LEAST_FOR_DOMAIN_CHECK = 400


class TrainingRun:
    def __init__(
        self,
        preset: Preset,
        splits: Splits,
        off_topic: list[Source],
        with_concepts: bool,
        team: Team,
        checkpoints: Path,
    ) -> None:
        self.preset, self.team, self.device, self._checkpoints = preset, team, team.device, checkpoints
        self.cuis = concept_names(splits.train, preset.least_examples) if with_concepts else []
        self.words = evidence_names(splits.train, preset.captioner.most_words) if preset.captioner else []
        self._check_trainable()
        self._off_topic = off_topic
        self._use(splits)
        self.curves: dict[str, History] = {}
        self.features: dict[str, np.ndarray] = {}
        self.tokens: dict[str, np.ndarray | None] = {}
        self._fitted: list[str] = []
        digests = list(ordered_map(Source.digest, self.images["train"] + self.images["valid"]))
        labels = [(example.caption, example.cuis, example.prompt) for example in splits.train + splits.valid]
        self._key = text_digest(
            digests, labels, self.cuis, self.words, preset.encoder, preset.head, preset.loss, preset.seed
        )

        torch.manual_seed(preset.seed)
        self.encoder = Encoder(preset.encoder)
        self.heads = Heads(preset.head, self.encoder.width, len(self.cuis), len(self.words))
        for name, head in self.heads.heads.items():
            if isinstance(head, FeedForward | KClipMed) and (preset.head_starts_at_base_rates or name != "concepts"):
                head.start_at(torch.from_numpy(self.targets["train"].labels[name].frequencies()))

    def _use(self, splits: Splits) -> None:
        self.splits = splits
        self.images = {
            "train": [example.image for example in splits.train] + self._off_topic,
            "valid": [example.image for example in splits.valid],
        }
        self.targets = {
            "train": Targets(splits.train, len(self._off_topic), self.cuis, self.words),
            "valid": Targets(splits.valid, 0, self.cuis, self.words),
        }

    def _check_trainable(self) -> None:
        needs_concepts = not self.words or (self.preset.tuning and not self.preset.tuning.joint)
        if not self.cuis and needs_concepts:
            raise InputError(
                f"there is nothing for preset {self.preset.name} to learn: the corpus has no concepts, "
                "and no captions that it can use. `radgloss link` makes concepts from captions"
            )
        if self.preset.tuning and self.preset.head.kind == "neighbours":
            raise UsageError("the neighbours head needs a frozen encoder; set tuning=false")

    def fit(self, task: Task, schedule: Schedule, *settings: object) -> None:
        """A checkpoint is named after all that led up to it, so a changed run never resumes a stale one."""
        self._key = text_digest(self._key, task.label, schedule, settings)
        trainer = Trainer(task, schedule, self.team, self.preset.seed)
        self.curves[task.label] = trainer.fit(self._checkpoints / f"{self._key}.checkpoint")

    def _spread_out(self, count: int) -> np.ndarray:
        return np.unique(np.linspace(0, len(self.splits.train) - 1, count).astype(int))

    def _sample_pixels(self) -> np.ndarray:
        spec, sources = self.preset.encoder, (self.images["train"][row] for row in self._spread_out(_SAMPLE_IMAGES))
        return np.stack([prepare(read_image(source).pixels, spec.steps, spec.size) for source in sources])

    def tune_encoder(self) -> None:
        if not self.preset.tuning:
            return
        self.encoder.to(self.device)
        self.heads.to(self.device)
        if self.preset.tuning.joint or not self.heads.reads_raw_features:
            with torch.no_grad():
                batches = torch.from_numpy(self._sample_pixels()).to(self.device).split(16)
                self.heads.standardise_like(torch.cat([self.encoder(batch) for batch in batches]))
        task = FineTuningTask(self.heads, self.targets, self.preset, self.encoder, self.images)
        self.fit(task, self.preset.tuning.schedule, self.preset.tuning)
        self._fitted = list(task.names)
        if not self.words:  # at most the domain check is left to fit, and a sample will do for that
            rows = self._spread_out(max(_LEAST_FOR_DOMAIN_CHECK, len(self.splits.train) // 10))
            self._use(replace(self.splits, train=[self.splits.train[row] for row in rows]))

    def encode(self, folder: Path) -> bool:
        """Exports the encoder, and takes features from that graph, as inference will. True if bfloat16 is safe."""
        log.info("Exporting the encoder")
        file = folder / BRANCH / "encoder.onnx"
        reduced_precision = export_encoder(
            self.encoder, self._sample_pixels(), file, self.preset.int8, not self._fitted
        )
        outputs = ["features", "tokens"] if self.preset.captioner and self.preset.captioner.language else ["features"]
        graph: Graph = (
            OnnxGraph(file, outputs, reduced_precision)
            if self.device.type == "cpu"
            else TorchGraph(EncoderGraph(self.encoder), self.device, outputs, reduced_precision=True)
        )
        store = FeatureStore(graph, self.preset.encoder, file_digest(file))
        for side, sources in self.images.items():
            stored = store.shared_out(sources, self.team)
            self.features[side], self.tokens[side] = stored["features"], stored.get("tokens")
        self.encoder.cpu()
        return reduced_precision

    def fit_heads(self) -> None:
        train = torch.from_numpy(self.features["train"][: len(self.splits.train)])
        if not self._fitted or (self._fitted == ["concepts"] and self.heads.reads_raw_features):
            self.heads.standardise_like(train)
        if self.cuis and isinstance(head := self.heads.heads["concepts"], Neighbours):
            labels = self.targets["train"].labels["concepts"]
            rows = np.flatnonzero(labels.known)
            columns = [torch.from_numpy(labels.rows[row]).long() for row in rows]
            padded = torch.nn.utils.rnn.pad_sequence(columns, batch_first=True, padding_value=labels.width)
            head.remember(self.heads.standardised(train[rows]), padded)
            self._fitted = ["concepts"]
        if names := [name for name in self.heads.heads if name not in self._fitted]:
            task = CachedFeatureTask(self.heads.to(self.device), names, self.targets, self.preset, self.features)
            self.fit(task, self.preset.schedule.for_corpus(len(self.splits.train)), self.preset.int8)
        self.heads.cpu().eval()
        with torch.no_grad():
            self.heads.familiarity.fit(self.heads.standardised(train), self._valid_outputs())

    @torch.no_grad()
    def _valid_outputs(self) -> dict[str, torch.Tensor]:
        parts = [self.heads(batch) for batch in torch.from_numpy(self.features["valid"]).split(1024)]
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def outputs(self, side: str, name: str, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        with torch.no_grad():
            batches = torch.from_numpy(self.features[side][rows]).split(1024)
            return torch.cat([self.heads(batch, [name])[name] for batch in batches]).numpy()

    def finish_branch(self, folder: Path, reduced_precision: bool) -> BranchConfig:
        export_graph(self.heads, {"features": torch.zeros(2, self.encoder.width)}, folder / BRANCH / "heads.onnx")
        if self.preset.torch_weights:
            save_weights(self.encoder.state_dict(), folder / BRANCH / "encoder.safetensors")
            (folder / BRANCH / "architecture.json").write_text(json.dumps(self.encoder.backbone.architecture))
            save_weights(self.heads.state_dict(), folder / BRANCH / "heads.safetensors")
        background = self.outputs("train", "embedding", self._spread_out(_BACKGROUND_IMAGES))
        np.save(folder / BRANCH / "background.npy", background.astype(np.float16))
        calibration, rule = Calibration(), Rule()
        if self.cuis:
            logits, labels = self.outputs("valid", "concepts"), self.targets["valid"].labels["concepts"]
            calibration, rule, f1 = fit_decision(self.preset.rule, self.preset.calibrate, logits, labels, self.cuis)
            log.info("Concepts: primary F1 %.4f on valid, by the %s rule", f1, rule.kind)
        return BranchConfig(
            name=BRANCH,
            encoder=self.preset.encoder,
            head=self.preset.head,
            cuis=self.cuis,
            calibration=calibration,
            rule=rule,
            domain_threshold=fit_domain_threshold(self._valid_outputs()["domain"].numpy()),
            reduced_precision=reduced_precision,
        )
