"""link, preprocess and stats."""

from benchmarks.timing import Result, command


def measure(workspace):
    captions, scratch = workspace.data / "rocov2-labels/test_captions.csv", workspace.scratch
    yield Result("`link`, 9,927 captions", command("link", captions, "--out", scratch / "linked.csv"))
    timing = command("preprocess", workspace.figures(784), "--out", scratch / "enhanced")
    yield Result("`preprocess`, 784 files", timing, images=784)
    yield Result("`stats` of roco-mini", command("stats", workspace.data / "roco-mini"))
