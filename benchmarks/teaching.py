"""How well marks teach a label: python -m benchmarks.teaching ROCO_MINI

Each label is a word in the captions. A run starts from one random yes and one random no, marks images of the valid
split, and is scored by how it ranks the test split.
"""

import re
import sys

import numpy as np
from sklearn.metrics import average_precision_score

import radgloss
from radgloss.datasets.layouts import read_corpus
from radgloss.heads.probes import Background
from radgloss.search.labels import Label

LABELS = {
    "fracture": r"fractur",
    "effusion": r"effusion",
    "aneurysm": r"aneurysm",
    "stenosis or occlusion": r"stenos|occlu",
    "cyst": r"\bcyst",
    "mass or tumour": r"\bmass|tumou?r",
    "after surgery": r"post-?op|screw|fixation|prosthes",
    "lung opacity": r"opacit|infiltrat|consolidat",
}
MARKS, REPEATS = (10, 20, 50), 10


def _scores(method, label, vectors):
    if method == "nearest neighbours":  # the likeness to the closest yes
        return (vectors @ label.vectors[[number for number, mark in label.marks.items() if mark]].T).max(1)
    return vectors @ label.probe.weights


def _run(method, pool, truth, scored, scored_truth, background, random):
    marks = {int(random.choice(np.flatnonzero(truth == side))): side for side in (True, False)}
    while len(marks) <= max(MARKS):
        label = Label("", marks, np.arange(len(pool)), pool, background)
        if len(marks) in MARKS:
            yield average_precision_score(scored_truth, _scores(method, label, scored)), sum(marks.values())
        wanted = {"suggested marks": label.usefulness, "random marks": random.random(len(pool))}
        rest = np.setdiff1d(np.arange(len(pool)), list(marks))
        number = int(rest[wanted.get(method, _scores(method, label, pool))[rest].argmax()])
        marks = marks | {number: bool(truth[number])}


def embedded(examples):
    """Their vectors, and for each label, which have it."""
    described = radgloss.load().describe([each.image for each in examples], only="concepts")
    truths = [np.array([bool(re.search(words, each.caption, re.I)) for each in examples]) for words in LABELS.values()]
    return np.stack([each.embedding for each in described]), truths


def measure(marked, scored, methods=("suggested marks", "random marks", "nearest neighbours")):
    background = Background(marked[0])
    print(f"| Average precision; yeses marked | {' | '.join(f'{count} marks' for count in MARKS)} |\n|---|---|---|---|")
    for method in methods:
        runs = [
            list(_run(method, marked[0], own, scored[0], theirs, background, np.random.default_rng(seed)))
            for own, theirs in zip(marked[1], scored[1], strict=True)
            for seed in range(REPEATS)
        ]
        print(f"| {method} | {' | '.join(f'{score:.3f}; {found:.1f}' for score, found in np.mean(runs, 0))} |")
    print(f"By chance it is {np.mean(scored[1]):.3f}.")


if __name__ == "__main__":
    splits = read_corpus(sys.argv[1]).splits
    measure(embedded(splits["valid"]), embedded(splits["test"]))
