"""Inputs, clocks and the result rows."""

import subprocess
import sys
import time
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import cv2
import pydicom.examples

# A child inherits its parent's peak memory, so commands are started from a small process in between.
_LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


class Timing(NamedTuple):
    seconds: float
    megabytes: float | None = None


@dataclass(frozen=True)
class Result:
    work: str
    ours: Timing
    baseline: str = ""
    baseline_seconds: float | None = None  # for the same amount of work
    images: int | None = None

    def _shown(self, seconds):
        if self.images:
            return f"{self.images / seconds:.3g} images/s"
        if seconds < 0.5:
            return f"{seconds * 1000:.3g} ms"
        return f"{seconds:,.0f} s" if seconds >= 100 else f"{seconds:.3g} s"

    def __str__(self):
        memory, baseline, ratio = f"{self.ours.megabytes:,.0f} MB" if self.ours.megabytes else "", "", ""
        if self.baseline_seconds:
            baseline = f"{self.baseline}: {self._shown(self.baseline_seconds)}"
            ratio = f"{self.baseline_seconds / self.ours.seconds:.3g}x"
        return f"| {self.work} | {self._shown(self.ours.seconds)} | {memory} | {baseline} | {ratio} |"


def python(*arguments, repeats=1):
    """A whole process, start-up included. The median of the repeats."""
    timings = []
    for _ in range(repeats):
        launch = [sys.executable, "-c", _LAUNCHER, sys.executable, *map(str, arguments)]
        ended = subprocess.run(launch, capture_output=True, text=True)
        if ended.returncode:
            sys.exit(ended.stderr)
        timings.append(Timing(*map(float, ended.stdout.split())))
    return sorted(timings)[repeats // 2]


def command(*arguments, repeats=1):
    return python("-m", "radgloss", *arguments, repeats=repeats)


def call(function, repeats=1):
    """The median of the repeats."""
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - started)
    return Timing(sorted(seconds)[repeats // 2])


@dataclass(frozen=True)
class Workspace:
    data: Path
    scratch: Path
    models: Path | None

    @property
    def originals(self):
        """The only figures that are stored at full size."""
        return sorted((self.data / "roco-mini/test").iterdir())

    def _folder_of(self, name, files, count):
        if not (folder := self.scratch / f"{name}-{count}").exists():
            folder.mkdir()
            for number, file in enumerate(islice(cycle(files), count)):
                (folder / f"{number}{file.suffix}").symlink_to(file)
        return folder

    def figures(self, count):
        return self._folder_of("figures", self.originals, count)

    def dicom(self, count, width, height):
        """pydicom's 16-bit CT, enlarged."""
        dataset = pydicom.dcmread(pydicom.examples.get_path("ct"))
        dataset.set_pixel_data(cv2.resize(dataset.pixel_array, (width, height)), "MONOCHROME2", 16)
        dataset.save_as(file := self.scratch / f"{width}.dcm")
        return self._folder_of(f"dicom-{width}", [file], count)
