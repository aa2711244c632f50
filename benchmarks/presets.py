"""Trains every preset on roco-mini within a budget: python -m benchmarks.presets ROCO_MINI MODELS [NAME...]"""

import sys
from pathlib import Path

import radgloss
from benchmarks.timing import command
from radgloss.evaluation.presentation import with_interval

_SMALL = "encoder.size=128"
BUDGETS = {
    "fast": [],
    "neighbours": [],
    "densenet121": ["tuning.schedule.epochs=4"],
    "efficientnet-b0": ["tuning.schedule.epochs=6"],
    "kclipmed-vit": [_SMALL, "tuning.schedule.epochs=4"],
    "kclipmed-swin": [_SMALL, "tuning.schedule.epochs=3"],
    "efficientnet-b1": ["tuning.schedule.max_steps=30"],
    "efficientnet-b2": ["tuning.schedule.max_steps=20"],
    "efficientnet-b3": ["tuning.schedule.max_steps=10"],
    "vit-b16": ["encoder.size=64", "tuning.schedule.max_steps=15"],
    "vit-b16-mixed": ["encoder.size=64", "tuning.schedule.max_steps=15"],
}


def row(mini, models, name):
    """Any other name is a model that is already in MODELS, or `starter`."""
    model, run, seconds = name if name == "starter" else models / name, models / f"{name}.jsonl", 0
    if name in BUDGETS:
        changes = [f"--set={change}" for change in BUDGETS[name]]
        seconds = command("train", mini, "--preset", name, "--only", "concepts", *changes, "--out", model).seconds
    describing = command("describe", mini / "test", "--model", model, "--only", "concepts", "--force", "--out", run)
    [scores] = radgloss.evaluate(run, mini / "test_concepts.csv", mini / "test_concepts_manual.csv").summaries
    cells = [with_interval(scores[metric], scores["details"]["intervals"][metric]) for metric in ("f1", "f1_secondary")]
    rate = scores["details"]["images"] / describing.seconds
    return f"| `{name}` | {' | '.join(cells)} | {seconds / 60:.1f} min | {rate:.0f} |"


if __name__ == "__main__":
    for name in sys.argv[3:] or BUDGETS:
        print(row(Path(sys.argv[1]), Path(sys.argv[2]), name), flush=True)
