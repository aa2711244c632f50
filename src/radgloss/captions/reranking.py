"""`radgloss rerank`: pools the candidate captions of several runs, and keeps one for each image."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from radgloss.captions.decoding import by_consensus
from radgloss.datasets.columns import Choice
from radgloss.datasets.runs import covers
from radgloss.datasets.tables import read_tables
from radgloss.errors import InputError, UsageError, counted, require_extra
from radgloss.evaluation.overlap import clean
from radgloss.evaluation.truth import Truth, rows_for
from radgloss.storage.files import PathLike, as_paths

IMAGE_TEXT_MODEL = "google/siglip2-base-patch16-224"
Pool = list[tuple[str, float]]  # an image's candidates, each with its weight


def _pools(runs: Sequence[Path], columns: Sequence[str]) -> dict[str, Pool]:
    """Each run weighs the same, however many candidates it gives."""
    tables = read_tables(runs, Choice(columns, "--column", is_run=True))
    pools: dict[str, Pool] = {row.id: [] for row in tables[0].rows}
    for table in tables:
        if not covers(table, "captions"):
            raise InputError(f"{table.path}: has no captions")
        for pool, row in zip(pools.values(), rows_for(table, list(pools)), strict=True):
            own = [text for text in row.candidates or [row.caption] if text]
            pool += [(text, 1 / len(own)) for text in own]
    return pools


def _most_agreed(pool: Pool) -> str:
    return pool[by_consensus([clean(text).split() for text, _ in pool], [weight for _, weight in pool])[0]][0]


def _most_like_images(pools: dict[str, Pool], folder: Path, model: str, device: str) -> dict[str, str]:
    require_extra("metrics", "Reranking by similarity", "torch", "transformers", "sentencepiece")
    from radgloss.evaluation.learned.backends import Backend
    from radgloss.evaluation.learned.imagetext import ImageText

    sources = Truth(list(pools)).images_in(folder)
    if missing := [id_ for id_, source in zip(pools, sources, strict=True) if not source]:
        raise InputError(f"{folder}: lacks {counted(missing, 'image')}")
    network, ends = ImageText(model, Backend(device, False)), np.cumsum(list(map(len, pools.values())))
    images = network.images(list(filter(None, sources)))
    texts = np.split(network.texts([text for pool in pools.values() for text, _ in pool]), ends[:-1])
    return {id_: pools[id_][(own @ image).argmax()][0] for id_, own, image in zip(pools, texts, images, strict=True)}


def rerank(
    runs: PathLike | Sequence[PathLike],
    by: Literal["consensus", "similarity"] = "consensus",
    images: PathLike | None = None,
    model: str | None = None,
    device: str = "cpu",
    columns: Sequence[str] = (),
) -> dict[str, str]:
    """Chooses one caption for each image.

    Args:
        runs: Official run files, or files from `describe`, best with `candidates`. They cover the same images.
        by: "consensus" takes the caption with the highest mean ROUGE-1 against the others, and "similarity" the one
            that an image-text model puts nearest to the image.
        images: Their folder, for "similarity".
        model: The image-text model, by id or folder. By default, SigLIP 2 base.
        device: "cpu" or "cuda".
        columns: Which columns hold the captions, where several could.

    Returns:
        The captions by id, in the first run's order. An image that no run captioned has an empty one.

    Raises:
        RadglossError: A run cannot be read, the runs' ids differ, or an image is missing.
    """
    if by not in ("consensus", "similarity") or (by == "similarity") != bool(images):
        raise UsageError("rerank by consensus, or by similarity with --images")
    pools = _pools(as_paths(runs), columns)
    filled, empty = {id_: pool for id_, pool in pools.items() if pool}, dict.fromkeys(pools, "")
    if images and filled:
        return empty | _most_like_images(filled, Path(images), model or IMAGE_TEXT_MODEL, device)
    return empty | {id_: _most_agreed(pool) for id_, pool in filled.items()}
