"""link, preprocess and stats."""

import radgloss
from benchmarks.timing import Result, call, command


def measure(workspace):
    captions, scratch = workspace.data / "rocov2-labels/test_captions.csv", workspace.scratch
    yield Result("`link`, 9,927 captions", command("link", captions, "--out", scratch / "linked.csv"))
    yield Result("One caption linked in Python, once loaded", call(lambda: radgloss.link("CT of the chest."), 9))
    yield Result("`preprocess`, one file", command("preprocess", workspace.originals[0], "--out", scratch / "one"))
    timing = command("preprocess", workspace.figures(784), "--out", scratch / "enhanced")
    yield Result("`preprocess`, 784 files", timing, images=784)
    yield Result("`stats` of roco-mini", command("stats", workspace.data / "roco-mini"))
