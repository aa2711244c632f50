"""describe and explain, through the command and through Python."""

import radgloss
from benchmarks import baselines
from benchmarks.timing import Result, call, command, python

FEW = 784


def measure(workspace):
    files, out = tuple(workspace.originals), workspace.scratch / "out.jsonl"
    yield Result("`--help`", command("--help", repeats=3))
    yield Result("One image, first run on a machine", command("describe", files[0]))
    imports = python("-c", "import torch, timm", repeats=3).seconds
    yield Result("One image", command("describe", files[0], repeats=5), "importing torch and timm", imports)

    union = "the paper's union", baselines.union_seconds(files[:160])
    captioner = "the paper's captioner", baselines.captioner_seconds(files[:16])

    def folder(work, path, count, baseline, *options):
        timing = command("describe", path, "--out", out, *options)
        return Result(f"{work}, {count:,} files", timing, baseline[0], baseline[1] * count, count)

    yield folder("Concepts", workspace.figures(FEW), FEW, union, "--only", "concepts")
    for mode in ("grounded", "free"):
        yield folder(f"Concepts and {mode} captions", workspace.figures(FEW), FEW, captioner, "--captions", mode)
    for count, width, height in ((FEW, 512, 512), (FEW // 4, 2500, 3000)):
        timing = command("describe", workspace.dicom(count, width, height), "--out", out)
        yield Result(f"Concepts and captions, {count} DICOM files of {width} x {height}", timing, images=count)
    if workspace.models:
        members, joined = (
            [workspace.models / name for name in ("efficientnet-b0", "densenet121")],
            workspace.scratch / "union",
        )
        timing = command(
            "ensemble", *members, "--data", workspace.data / "roco-mini", "--method=union", "--all", "--out", joined
        )
        yield Result("`ensemble` of two, with its card's scores", timing)
        command("describe", files[0], "--model", joined)  # compiles the graphs
        yield folder("The paper's union, run by radgloss", workspace.figures(FEW), FEW, union, "--model", joined)

    model = radgloss.load()
    timing = call(lambda: list(model.describe(workspace.figures(FEW))))
    yield Result("Concepts and captions in Python, once loaded", timing, captioner[0], captioner[1] * FEW, FEW)
    yield Result("One image in Python, once loaded", call(lambda: list(model.describe(files[0])), 9))
    yield Result(
        "A heat map in Python, once loaded", call(lambda: radgloss.heat_map(model, files[0], force=True).image(), 9)
    )
    yield Result("SHAP in Python, once loaded", call(lambda: radgloss.heat_map(model, files[0], None, "shap", True)))
    yield Result(
        "`explain`", command("explain", files[0], "--force", "--out", workspace.scratch / "map.png", repeats=3)
    )
