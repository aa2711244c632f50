"""The starter's scores with augmentation and reranking: python -m benchmarks.reranking ROCO_MINI"""

import sys
import tempfile
from pathlib import Path

import radgloss
from radgloss.datasets.spreadsheet import write_csv
from radgloss.exports.rows import write_rows

if __name__ == "__main__":
    mini, scratch = Path(sys.argv[1]), tempfile.TemporaryDirectory()
    run, chosen, model = Path(scratch.name, "run.jsonl"), Path(scratch.name, "chosen.csv"), radgloss.load()
    truths = [mini / "test_captions.csv", mini / "test_concepts.csv"]
    print("| The starter | F1 | ROUGE-1 | Right modality |\n|---|---|---|---|")
    for tta in (False, True):
        write_rows(
            run,
            (
                each.as_row()
                for each in model.describe(mini / "test", captions="free", force=True, tta=tta, candidates=16)
            ),
        )
        write_csv(chosen, ["ID", "Caption"], radgloss.rerank(run).items())
        first, second = radgloss.evaluate([run, chosen], truths).summaries
        name = "With `--tta`" if tta else "As it is"
        for title, own in ((name, first), (f"{name}, the consensus of 16", second)):
            print(f"| {title} | {first['f1']:.3f} | {own['rouge1']:.3f} | {own['modality_right']:.0%} |")
