"""The object features of a training run's images."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from radgloss.captions.objects import REGION_WIDTH, VinVL
from radgloss.cases.reader import read_image
from radgloss.cases.sources import Source
from radgloss.engines.graphs import Graph, OnnxGraph
from radgloss.engines.pytorch import TorchGraph
from radgloss.networks.captioners.detector import Detector
from radgloss.networks.specs import EncoderSpec, ObjectSpec
from radgloss.progress import log, track
from radgloss.storage.files import file_digest
from radgloss.training.export import export_graph
from radgloss.training.features import FeatureStore, disk_array
from radgloss.training.processes import Processes


def detect_objects(
    spec: ObjectSpec, images: Sequence[Sequence[Source]], folder: Path, processes: Processes
) -> list[np.ndarray]:
    """Also exports the detector, so that the model works on new images."""
    assert spec.detector
    log.info("Exporting the detector")
    detector, file = Detector(spec), folder / "captioner/detector.onnx"
    export_graph(detector, {"pixels": torch.zeros(2, spec.size, spec.size, 3, dtype=torch.uint8)}, file)
    graph: Graph = (
        OnnxGraph(file, ["objects"], True)
        if processes.device.type == "cpu"
        else TorchGraph(detector, processes.device, ["objects"], True)
    )
    store = FeatureStore(graph, EncoderSpec(name=spec.detector, size=spec.size, steps=()), file_digest(file))
    return [store.shared_out(sources, processes)["objects"] for sources in images]


def read_objects(spec: ObjectSpec, images: Sequence[Sequence[Source]], files: Sequence[str]) -> list[np.ndarray]:
    vinvl, arrays = VinVL(spec, files), []
    for sources in images:
        arrays.append(disk_array((len(sources), spec.most, REGION_WIDTH + 5), np.float16))
        for row, source in enumerate(track(sources, "Reading objects", len(sources))):
            arrays[-1][row] = vinvl.prepare(source.label, read_image(source))
    return arrays
