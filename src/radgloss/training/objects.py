"""The object features of a training run's images."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from radgloss.files import file_digest
from radgloss.images.sources import Source
from radgloss.networks.detector import Detector
from radgloss.networks.specs import EncoderSpec, ObjectSpec
from radgloss.progress import log, track
from radgloss.runtime.graphs import Graph, OnnxGraph
from radgloss.runtime.objects import REGION_WIDTH, VinVL
from radgloss.runtime.torch_engine import TorchGraph
from radgloss.training.export import export_graph
from radgloss.training.features import FeatureStore, disk_array
from radgloss.training.team import Team


def detect_objects(spec: ObjectSpec, images: Sequence[Sequence[Source]], folder: Path, team: Team) -> list[np.ndarray]:
    """Also exports the detector, so that the model works on new images."""
    assert spec.detector
    log.info("Exporting the detector")
    detector, file = Detector(spec), folder / "captioner/detector.onnx"
    export_graph(detector, {"pixels": torch.zeros(2, spec.size, spec.size, 3, dtype=torch.uint8)}, file)
    graph: Graph = (
        OnnxGraph(file, ["objects"], True)
        if team.device.type == "cpu"
        else TorchGraph(detector, team.device, ["objects"], True)
    )
    store = FeatureStore(graph, EncoderSpec(name=spec.detector, size=spec.size, steps=()), file_digest(file))
    return [store.shared_out(sources, team)["objects"] for sources in images]


def read_objects(spec: ObjectSpec, images: Sequence[Sequence[Source]], files: Sequence[str]) -> list[np.ndarray]:
    vinvl, arrays = VinVL(spec, files), []
    for sources in images:
        arrays.append(disk_array((len(sources), spec.most, REGION_WIDTH + 5), np.float16))
        for row, source in enumerate(track(sources, "Reading objects", len(sources))):
            arrays[-1][row] = vinvl.read(source)
    return arrays
