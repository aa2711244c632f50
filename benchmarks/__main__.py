import argparse
import os
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.timing import Workspace

GROUPS = (
    "describing",
    "peers",
    "archives",
    "scale",
    "serving",
    "scoring",
    "searching",
    "preparing",
    "blending",
    "training",
    "captioning",
)

parser = argparse.ArgumentParser(description="Times radgloss beside its baselines. Run nothing else meanwhile.")
parser.add_argument("data", type=Path, help="the folder that holds roco-mini and rocov2-labels")
parser.add_argument("groups", nargs="*", default=GROUPS, help=f"any of {', '.join(GROUPS)}; or gpu")
parser.add_argument("--models", type=Path, help="the folder that benchmarks.presets filled, to time the union too")
arguments = parser.parse_args()

print("| Work | radgloss | Peak memory | Baseline | Ratio |\n|---|---|---|---|---|")
with tempfile.TemporaryDirectory() as scratch:
    os.environ["RADGLOSS_CACHE"] = f"{scratch}/cache"
    os.environ["RADGLOSS_CORRECTIONS"] = f"{scratch}/corrections"
    workspace = Workspace(arguments.data.resolve(), Path(scratch), arguments.models)
    for group in arguments.groups:
        for result in import_module(f"benchmarks.{group}").measure(workspace):
            print(result, flush=True)
