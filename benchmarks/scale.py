"""Ten times the files, and Ray."""

from benchmarks.timing import Result, command

FEW, MANY = 3920, 39_200


def measure(workspace):
    options = "--only", "concepts", "--out", workspace.scratch / "out.jsonl"
    few = command("describe", workspace.figures(FEW), *options)
    yield Result(f"Concepts, {FEW:,} files", few, images=FEW)
    on_ray = command("describe", workspace.figures(FEW), "--ray", "local", *options)._replace(megabytes=None)
    yield Result(f"Concepts, {FEW:,} files, `--ray local`", on_ray, "one process", few.seconds, FEW)
    yield Result(f"Concepts, {MANY:,} files", command("describe", workspace.figures(MANY), *options), images=MANY)
