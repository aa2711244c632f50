"""Fine-tuning steps and the `fast` preset, beside plain PyTorch."""

import cv2
import numpy as np

import radgloss
from benchmarks import baselines
from benchmarks.timing import Result, call, command
from radgloss.datasets.layouts import read_corpus
from radgloss.training.head_tasks import FineTuningTask
from radgloss.training.loop import Trainer
from radgloss.training.presets import resolve_preset
from radgloss.training.processes import Processes
from radgloss.training.splits import Splits
from radgloss.training.stages import TrainingRun

BATCH, UNION_EPOCHS = baselines.BATCH, 6


def _step_seconds(preset, examples, scratch):
    run = TrainingRun(preset, Splits(examples, examples[:2], {}, 0), Processes("cpu"), scratch)
    task = FineTuningTask(run.network, [*run.heads.values()], run.examples, preset, run.encoder)
    trainer = Trainer(task, preset.tuning.schedule, run.processes, 0)
    batches = trainer.batches(0)
    task.module.train()
    return call(lambda: trainer.step(next(batches), 1), repeats=baselines.STEPS)


def _at_full_size(root):
    """ROCOv2's counts and the real features' width, on tiny images and a one-block encoder, so that it ends soon."""
    random = np.random.default_rng(0)
    (root / "images").mkdir(parents=True)
    rows = ["ID,CUIs,split"]
    for number in range(80_000):
        cv2.imwrite(str(root / f"images/{number}.png"), random.integers(0, 200, (16, 16), np.uint8))
        cuis = ";".join(f"C{cui}" for cui in random.integers(0, 2500, 4))
        rows.append(f"{number},{cuis},{'train' if number % 8 else 'valid'}")
    (root / "labels.csv").write_text("\n".join(rows))
    changes = ("encoder.size=28", "encoder.blocks=1", "schedule.epochs=1", "int8=false")
    timing = command("train", root, *(f"--set={change}" for change in changes), "--out", root.with_name("full"))
    return Result("`train` for one epoch on 80,000 tiny images and 2,500 concepts", timing)


def measure(workspace):
    mini, model, plain = workspace.data / "roco-mini", workspace.scratch / "fast", {}
    train = read_corpus(mini).splits["train"]
    files = [example.image.path for example in train[:BATCH]]
    names = ("densenet121", "efficientnet-b0", "kclipmed-vit", "kclipmed-swin")
    presets = {name: resolve_preset(name, {"encoder.pretrained": False}) for name in names}
    for name, preset in presets.items():
        network = preset.encoder.name.removeprefix("timm/").partition(".")[0]
        plain[name] = baselines.training_seconds(network, preset.encoder.size, files)
    for name, preset in presets.items():
        timing = _step_seconds(preset, train[: baselines.STEPS * BATCH], workspace.scratch)
        yield Result(f"A fine-tuning step of `{name}`", timing, "plain PyTorch", plain[name] * BATCH, BATCH)

    timing = command("train", mini, "--only", "concepts", "--out", model)
    command("describe", mini / "test", "--model", model, "--force", "--out", run := workspace.scratch / "fast.jsonl")
    f1 = radgloss.evaluate(run, mini / "test_concepts.csv").runs[0].scores["f1"].value
    union = UNION_EPOCHS * len(train) * (plain["densenet121"] + plain["efficientnet-b0"])
    yield Result(
        f"`train --only concepts`, to F1 {f1:.3f}", timing, "the union's six epochs, from its step times", union
    )
    yield _at_full_size(workspace.scratch / "full-size")
