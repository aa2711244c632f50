"""Encoder features, cached on disk by the bytes of the image, the preprocessing and the encoder."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from radgloss import __version__
from radgloss.files import atomic_file, cache_folder, text_digest
from radgloss.images.preprocessing import prepare
from radgloss.images.reader import read_image
from radgloss.images.sources import Source
from radgloss.networks.specs import EncoderSpec
from radgloss.progress import log, track
from radgloss.runtime.graphs import Graph
from radgloss.threads import batched, ordered_map

_SHARD_IMAGES = 1024
_BATCH_SIZE = 16


def _cap_bytes() -> float:
    return float(os.environ.get("RADGLOSS_CACHE_GB", 10)) * 1e9


def _cached_files() -> list[Path]:
    return [file for part in ("features", "graphs") for file in (cache_folder() / part).rglob("*") if file.is_file()]


def cache_bytes() -> int:
    return sum(file.stat().st_size for file in _cached_files())


def clear_cache() -> None:
    for part in ("features", "graphs"):
        shutil.rmtree(cache_folder() / part, ignore_errors=True)


def _make_room(needed: int) -> bool:
    """Drops the files unused for longest. False if `needed` alone is over the cap."""
    if needed > _cap_bytes():
        log.warning("Not caching %.1f GB of features: RADGLOSS_CACHE_GB allows %.1f", needed / 1e9, _cap_bytes() / 1e9)
        return False
    excess = cache_bytes() + needed - _cap_bytes()
    for file in sorted(_cached_files(), key=lambda file: file.stat().st_mtime):
        if excess <= 0:
            break
        excess -= file.stat().st_size
        file.unlink()
    return True


class FeatureStore:
    def __init__(self, encoder: Graph, spec: EncoderSpec, encoder_checksum: str) -> None:
        self._encoder, self._spec = encoder, spec
        self._folder = cache_folder() / "features" / text_digest(__version__, encoder_checksum, spec.steps, spec.size)
        self.width = encoder(pixels=np.zeros((1, spec.size, spec.size, 3), np.uint8))["features"].shape[1]

    def _shards(self) -> Iterator[tuple[list[str], np.ndarray]]:
        for shard in self._folder.glob("*.safetensors"):
            with suppress(OSError, SafetensorError), safe_open(shard, "numpy") as file:
                yield file.metadata()["digests"].split(), file.get_tensor("features")
                shard.touch()

    def _encode(self, sources: list[Source]) -> np.ndarray:
        squares = [prepare(read_image(source).pixels, self._spec.steps, self._spec.size) for source in sources]
        return self._encoder(pixels=np.stack(squares))["features"]

    def _new_shards(self, sources: dict[str, Source]) -> Iterator[tuple[list[str], np.ndarray]]:
        keep = _make_room(len(sources) * self.width * 4)
        batches = ordered_map(self._encode, batched(sources.values(), _BATCH_SIZE))
        batches = track(batches, "Encoding images", -(-len(sources) // _BATCH_SIZE))
        for blocks, digests in zip(
            batched(batches, _SHARD_IMAGES // _BATCH_SIZE), batched(sources, _SHARD_IMAGES), strict=True
        ):
            features = np.concatenate(blocks)
            if keep:  # a cache that cannot be written only costs time
                with (
                    suppress(OSError, SafetensorError),
                    atomic_file(self._folder / f"{uuid.uuid4().hex}.safetensors") as file,
                ):
                    save_file({"features": features}, file, {"digests": " ".join(digests)})
            yield digests, features

    def features(self, sources: Sequence[Source]) -> np.ndarray:
        """One row a source, in a temporary file rather than in memory."""
        wanted: dict[str, list[int]] = {}
        for row, digest in enumerate(ordered_map(Source.digest, sources)):
            wanted.setdefault(digest, []).append(row)
        with tempfile.TemporaryFile() as file:
            result = np.memmap(file, np.float32, "w+", shape=(max(1, len(sources)), self.width))

        def fill(shards: Iterator[tuple[list[str], np.ndarray]]) -> None:
            for digests, features in shards:
                for digest, vector in zip(digests, features, strict=True):
                    result[wanted.pop(digest, [])] = vector

        fill(self._shards())
        if wanted:
            fill(self._new_shards({digest: sources[rows[0]] for digest, rows in wanted.items()}))
        return np.asarray(result[: len(sources)])
