"""ensemble and thresholds at the challenge's size, on made-up probabilities."""

import numpy as np

from benchmarks.timing import Result, command
from radgloss.datasets.spreadsheet import write_csv

MEMBERS, IMAGES, TESTED, CONCEPTS = 24, 10_000, 1000, 2500


def measure(workspace):
    random, cuis = np.random.default_rng(0), np.array([f"C{number:07}" for number in range(CONCEPTS)])
    ids, rates = [f"image_{number}" for number in range(IMAGES + TESTED)], 0.4 / np.arange(1, CONCEPTS + 1)
    truth = random.random((len(ids), CONCEPTS)) < rates
    rows = ((id_, ";".join(cuis[own])) for id_, own in zip(ids[:IMAGES], truth, strict=False))
    write_csv((corpus := workspace.scratch / "blended") / "valid_concepts.csv", ["ID", "CUIs"], rows)
    shared, files = (np.log(rates) - 2 + 4 * truth + random.normal(0, 1.5, truth.shape)).astype(np.float32), []
    for number in range(MEMBERS):
        logits = shared + (0.8 + number / MEMBERS) * random.standard_normal(truth.shape, np.float32)
        files.append(workspace.scratch / f"member{number}.npz")
        np.savez(files[-1], ids=ids, cuis=cuis, probabilities=1 / (1 + np.exp(-logits)))
    options = "--data", corpus, "--out", workspace.scratch / "run.csv", "--overwrite"
    size = f"{IMAGES:,} images and {CONCEPTS:,} concepts"
    yield Result(f"`ensemble` of {MEMBERS} files, {size}", command("ensemble", *files, *options))
    yield Result("`thresholds` of one of them", command("thresholds", files[0], *options))
    for file in files:
        file.unlink()
