"""The challenge guide on roco-mini: python -m benchmarks.challenge DATA MODELS

It trains what is not in MODELS yet. Every choice is made on train or valid, and scored on test.
"""

import sys
from pathlib import Path

import radgloss
from benchmarks.timing import command
from radgloss.evaluation.presentation import with_interval


def _cells(summary, metrics):
    return " | ".join(with_interval(summary[each], summary["details"]["intervals"][each]) for each in metrics)


def main(data, models):
    mini, text = data / "roco-mini", [data / f"rocov2-labels/valid_{each}.csv" for each in ("captions", "concepts")]
    recipes = {
        "best": ["--preset=best", *(f"--text={file}" for file in text)],
        "folds": ["--preset=siglip2", "--only=concepts", "--folds=5"],
    }
    for name, options in recipes.items():
        if not (models / name).exists():
            print(
                f"{name}: {command('train', mini, *options, '--out', models / name).seconds / 60:.0f} min", flush=True
            )
    concepts, captions = {}, {}
    for name, model in (("starter", "starter"), ("best", models / "best"), ("folds", models / "folds")):
        concepts[name] = run = models / f"{name}.jsonl"
        wanted = ["--only=concepts"] if name == "folds" else ["--captions=free", "--candidates=16"]
        if not run.exists():
            command("describe", mini / "test", "--model", model, "--force", *wanted, "--out", run)
        captions |= {} if name == "folds" else {name: run}
    concepts["starter and best, by `ensemble`"] = blend = models / "blend.csv"
    command("ensemble", "starter", models / "best", "--data", mini, "--out", blend, "--overwrite")
    command("rerank", *captions.values(), "--out", models / "pooled.csv")
    command("rerank", captions["best"], "--out", models / "reranked.csv")
    captions |= {"best, by `rerank`": models / "reranked.csv", "starter and best, by `rerank`": models / "pooled.csv"}

    print("| Concepts | F1 | Secondary F1 |\n|---|---|---|")
    for name, run in concepts.items():
        [scores] = radgloss.evaluate(run, mini / "test_concepts.csv", mini / "test_concepts_manual.csv").summaries
        print(f"| {name} | {_cells(scores, ['f1', 'f1_secondary'])} |")
    print("\n| Captions | ROUGE-1 | Right modality | Invents |\n|---|---|---|---|")
    for name, run in captions.items():
        [scores] = radgloss.evaluate(run, [mini / "test_captions.csv", mini / "test_concepts.csv"]).summaries
        print(f"| {name} | {_cells(scores, ['rouge1'])} | {scores['modality_right']:.0%} | {scores['invented']:.0%} |")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
