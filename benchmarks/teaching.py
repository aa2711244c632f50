"""How well marks teach a label: python -m benchmarks.teaching ROCO_MINI [SPLIT...]

Each label is a word in the captions. A run starts from one random yes and one random no, and its average precision
is over the images that it has not marked.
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


def _nearest(vectors, marks):
    """Plain nearest neighbours: the likeness to the closest yes."""
    return (vectors @ vectors[[number for number, mark in marks.items() if mark]].T).max(1)


def _run(method, vectors, background, truth, random):
    marks = {int(random.choice(np.flatnonzero(truth == side))): side for side in (True, False)}
    while len(marks) <= max(MARKS):
        label = Label("", marks, np.arange(len(truth)), vectors, background)
        scores = _nearest(vectors, marks) if method == "nearest neighbours" else vectors @ label.probe.weights
        rest = np.setdiff1d(np.arange(len(truth)), list(marks))
        if len(marks) in MARKS:
            yield average_precision_score(truth[rest], scores[rest]), sum(marks.values())
        wanted = {"suggested marks": label.usefulness, "random marks": random.random(len(truth))}.get(method, scores)
        marks = marks | {(number := int(rest[wanted[rest].argmax()])): bool(truth[number])}


def measure(vectors, captions, methods=("suggested marks", "random marks", "nearest neighbours")):
    background = Background(vectors)
    truths = [np.array([bool(re.search(words, text, re.I)) for text in captions]) for words in LABELS.values()]
    print(f"| {len(captions)} images | {' | '.join(f'{count} marks' for count in MARKS)} |\n|---|---|---|---|")
    for method in methods:
        runs = [
            list(_run(method, vectors, background, truth, np.random.default_rng(seed)))
            for truth in truths
            for seed in range(REPEATS)
        ]
        print(f"| {method} | {' | '.join(f'{score:.3f}; {found:.1f}' for score, found in np.mean(runs, 0))} |")
    print(f"Average precision; yeses found. By chance it is {np.mean(truths):.3f}.")


def main(mini, *splits):
    examples = [each for split in splits or ["test"] for each in read_corpus(mini).splits[split]]
    described = radgloss.load().describe([each.image for each in examples], only="concepts")
    measure(np.stack([each.embedding for each in described]), [each.caption for each in examples])


if __name__ == "__main__":
    main(*sys.argv[1:])
