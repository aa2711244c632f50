"""Trains each captioner on roco-mini within a budget: python -m benchmarks.captioners ROCO_MINI MODELS [NAME...]"""

import json
import sys
from pathlib import Path

import radgloss
from benchmarks.scoring import BERT_MODEL
from radgloss.evaluation.presentation import with_interval
from radgloss.exports.rows import write_rows

_SMALL = {
    "encoder": {"name": "google/vit-base-patch16-224-in21k", "size": 96},
    "captioner.schedule": {"epochs": 1, "batch_size": 16, "learning_rate": 5e-4, "decay": "linear", "clip": 1.0},
}
_OBJECTS = {"size": 160, "most": 10}
BUDGETS = {
    "fast": {},
    "retrieval": {},
    "vd-biobart": _SMALL
    | {
        "encoder.steps": [],
        "captioner.language": {"name": "facebook/bart-base", "objects": False, "dropout": 0.05},
        "captioner.schedule": _SMALL["captioner.schedule"]
        | {"learning_rate": 1e-3, "pretrained_learning_rate": 1.5e-4},
    },
    "vd-clinicalt5": _SMALL
    | {
        "captioner.language": {"name": "google-t5/t5-small", "objects": _OBJECTS},
        "captioner.schedule.learning_rate": 1e-3,
    },
    "vd-q-biomistral": _SMALL
    | {
        "captioner.language": {"name": "HuggingFaceTB/SmolLM2-135M-Instruct", "most_tokens": 32, "lora_rank": 8},
        "captioner.language.qformer": {"queries": 8, "width": 384, "layers": 2},
        "captioner.first_stage": {"epochs": 1, "batch_size": 16, "learning_rate": 5e-4},
        "captioner.schedule.learning_rate": 1e-3,
        "captioner.decoding.beams": 2,
    },
}
ABLATED = "vd-clinicalt5"


def _free_captions(mini, models, name):
    """Trains what is not in MODELS yet. Gives its run."""
    if name == ABLATED:
        if not (models / name / "report.html").exists():
            radgloss.ablate(mini, models / name, name, BUDGETS[name])
        return models / name / "as-set.jsonl"
    if name in BUDGETS and not (models / name).exists():
        radgloss.train(mini, models / name, name, BUDGETS[name])
    model, run = radgloss.load(None if name == "starter" else models / name), models / f"{name}-free.jsonl"
    write_rows(run, (each.as_row() for each in model.describe(mini / "test", captions="free", force=True)))
    return run


def row(mini, models, name):
    run = _free_captions(mini, models, name)
    rows = [json.loads(line) for line in run.read_text().splitlines()]
    swapped = [own | {"caption": rows[at - len(rows) // 2]["caption"]} for at, own in enumerate(rows)]
    write_rows(shuffled := models / f"{name}-shuffled.jsonl", swapped)
    truth, metrics = mini / "test_captions.csv", ["rouge1", "cider", "bertscore", "modality_right", "invented"]
    [free] = radgloss.evaluate(run, truth, metrics=metrics, models={"bertscore": BERT_MODEL}).summaries
    [blind] = radgloss.evaluate(shuffled, truth, metrics=["rouge1", "modality_right"]).summaries
    rouge = with_interval(free["rouge1"], free["details"]["intervals"]["rouge1"])
    cells = [rouge, f"{free['cider']:.3f}", f"{free['bertscore']:.3f}", f"{free['modality_right']:.0%}"]
    cells += [f"{free['invented']:.0%}", f"{blind['rouge1']:.3f}; {blind['modality_right']:.0%}"]
    return f"| `{name}` | {' | '.join(cells)} |"


if __name__ == "__main__":
    for name in sys.argv[3:] or ["starter", *BUDGETS]:
        print(row(Path(sys.argv[1]), Path(sys.argv[2]), name), flush=True)
