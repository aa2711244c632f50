"""Encoder features, cached on disk by the bytes of the image, the preprocessing and the encoder."""

import math
import shutil
import tempfile
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from radgloss import __version__
from radgloss.cases.reader import read_image
from radgloss.cases.sources import Source
from radgloss.engines.graphs import Graph
from radgloss.errors import RadglossError
from radgloss.networks.specs import EncoderSpec
from radgloss.preprocessing.steps import prepare
from radgloss.progress import log, track
from radgloss.storage.cache import cache_folder, checksum, make_room
from radgloss.storage.files import atomic_file, text_digest
from radgloss.threads import batched, ordered_map

if TYPE_CHECKING:
    from radgloss.training.processes import Processes

Features = dict[str, np.ndarray]
_SHARD_IMAGES = 512
_BATCH_SIZE = 16


def disk_array(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An array in a temporary file. Its room is checked first, since a full disk would kill the process."""
    needed, folder = math.prod(shape) * np.dtype(dtype).itemsize, tempfile.gettempdir()
    if needed > (free := shutil.disk_usage(folder).free):
        raise RadglossError(f"{folder}: features need {needed / 1e9:.1f} GB, and it has {free / 1e9:.1f}; set TMPDIR")
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=(max(1, shape[0]), *shape[1:]))[: shape[0]])


def _metadata(digests: Sequence[str], features: Features) -> dict[str, str]:
    return {"digests": " ".join(digests)} | {
        name: checksum(np.ascontiguousarray(own)).hex() for name, own in features.items()
    }


class FeatureStore:
    """Stores every output of a graph. Those with many vectors an image, such as tokens, are kept as float16."""

    def __init__(self, encoder: Graph, spec: EncoderSpec, encoder_checksum: str) -> None:
        self._encoder, self._spec = encoder, spec
        self._blank = self._run(np.zeros((1, spec.size, spec.size, 3), np.uint8))
        key = text_digest(__version__, "checked", encoder_checksum, spec.steps, spec.size, sorted(self._blank))
        self._folder = cache_folder() / "features" / key

    def _run(self, pixels: np.ndarray) -> Features:
        outputs = self._encoder(pixels=pixels)
        return {name: each.astype(np.float16) if each.ndim > 2 else each for name, each in outputs.items()}

    def _shards(self, wanted: Collection[str]) -> Iterator[tuple[list[str], Features]]:
        for shard in self._folder.glob("*.safetensors"):
            with suppress(OSError, SafetensorError), safe_open(shard, "numpy") as file:
                digests = file.metadata()["digests"].split()
                if not any(digest in wanted for digest in digests):
                    continue
                features = {name: file.get_tensor(name) for name in self._blank}
                if file.metadata() != _metadata(digests, features):
                    log.warning("%s: these cached features are damaged, so they are computed again", shard)
                    shard.unlink()
                    continue
                yield digests, features
                shard.touch()

    def _encode(self, sources: list[Source]) -> Features:
        spec = self._spec
        return self._run(np.stack([prepare(read_image(source).pixels, spec.steps, spec.size) for source in sources]))

    def _new_shards(self, sources: dict[str, Source]) -> Iterator[tuple[list[str], Features]]:
        keep = make_room(len(sources) * sum(each.nbytes for each in self._blank.values()))
        batches = ordered_map(self._encode, batched(sources.values(), _BATCH_SIZE))
        batches = track(batches, "Encoding images", -(-len(sources) // _BATCH_SIZE))
        for blocks, digests in zip(
            batched(batches, _SHARD_IMAGES // _BATCH_SIZE), batched(sources, _SHARD_IMAGES), strict=True
        ):
            features = {name: np.concatenate([block[name] for block in blocks]) for name in self._blank}
            if keep:  # a cache that cannot be written only costs time
                with (
                    suppress(OSError, SafetensorError, RadglossError),
                    atomic_file(self._folder / f"{uuid.uuid4().hex}.safetensors") as file,
                ):
                    save_file(features, file, _metadata(digests, features))
            yield digests, features

    def features(self, sources: Sequence[Source]) -> Features:
        """One row a source, on disk rather than in memory."""
        wanted: dict[str, list[int]] = {}
        for row, digest in enumerate(ordered_map(Source.digest, sources)):
            wanted.setdefault(digest, []).append(row)
        results = {name: disk_array((len(sources), *each.shape[1:]), each.dtype) for name, each in self._blank.items()}

        def fill(shards: Iterator[tuple[list[str], Features]]) -> None:
            for digests, features in shards:
                for at, digest in enumerate(digests):
                    rows = wanted.pop(digest, [])
                    for name, result in results.items():
                        result[rows] = features[name][at]

        fill(self._shards(wanted))
        if wanted:
            fill(self._new_shards({digest: sources[rows[0]] for digest, rows in wanted.items()}))
        return results

    def shared_out(self, sources: Sequence[Source], processes: Processes) -> Features:
        """Each process encodes its share into the cache, and then reads the others' from there."""
        if processes.size > 1:
            self.features(sources[processes.rank :: processes.size])
            processes.wait()
        return self.features(sources)
