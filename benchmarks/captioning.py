"""The paper's captioner at its full size, trained and run by radgloss, beside plain PyTorch."""

import json
import shutil

from benchmarks import baselines
from benchmarks.timing import Result, Timing, command
from radgloss.datasets.layouts import read_corpus
from radgloss.datasets.spreadsheet import write_csv

TRAINED, DESCRIBED = 256, 600
# As the baseline: no object features, and 24 tokens.
_CHANGES = ("name=facebook/bart-base", "objects=false", "most_tokens=24")


def _endless_corpus(workspace):
    """All of roco-mini's training text, strung onto a few images: a whole vocabulary, and no early endings."""
    train, root = read_corpus(workspace.data / "roco-mini").splits["train"], workspace.scratch / "endless"
    root.mkdir()
    rows = []
    for number, example in enumerate(train[: TRAINED + 8]):
        shutil.copyfile(example.image.path, root / f"{number}.jpg")
        caption = " ".join(each.caption for each in train[number % TRAINED :: TRAINED])
        rows.append((number, caption, "train" if number < TRAINED else "valid"))
    write_csv(root / "captions.csv", ["ID", "Caption", "split"], rows)
    return root


def measure(workspace):
    files, model = tuple(workspace.originals[:16]), workspace.scratch / "bart"
    changes = [f"--set=captioner.language.{change}" for change in _CHANGES]
    changes += ["--set=captioner.schedule.epochs=2", "--set=encoder.steps=[]"]
    command("train", _endless_corpus(workspace), "--preset", "vd-biobart", *changes, "--out", model)
    epoch = Timing(json.loads((model / "training.json").read_text())["curves"]["Captioner"][-1]["seconds"])
    plain = baselines.captioner_training_seconds(files) * TRAINED
    yield Result("The second epoch of the paper's captioner, on cached tokens", epoch, "plain PyTorch", plain, TRAINED)

    options = "--model", model, "--captions", "free", "--force", "--out", workspace.scratch / "out.jsonl"
    timing, plain = command("describe", workspace.figures(DESCRIBED), *options), baselines.captioner_seconds(files)
    yield Result("The paper's captioner, run by radgloss", timing, "plain PyTorch", plain * DESCRIBED, DESCRIBED)
