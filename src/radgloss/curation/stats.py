"""`radgloss stats`: the papers' data analysis, and what leaks between splits or corpora."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from radgloss.cases.reader import read_image
from radgloss.datasets.examples import Corpus, Example
from radgloss.errors import InputError
from radgloss.linking.linker import concept_names
from radgloss.neighbours.duplicates import duplicate_pairs
from radgloss.ontology.words import FUNCTION_WORDS, tokens
from radgloss.preprocessing.signature import signature
from radgloss.progress import track
from radgloss.reports.blocks import Bar, Block, Chart, Grid
from radgloss.threads import ordered_map

_FILLERS = "to is was are were be by for from as or that this which no not its it has there"
_STOP_WORDS = FUNCTION_WORDS | set(_FILLERS.split())
_SHOWN = 10
_LENGTH_BINS = (0, 10, 20, 30, 40, 50, 75, 100)


def _split_stats(examples: Sequence[Example]) -> dict[str, Any]:
    captions = [example.caption for example in examples if example.caption]
    concepts = [example.cuis for example in examples if example.cuis is not None]
    lengths = [len(caption.split()) for caption in captions] or [0]
    return {
        "rows": len(examples),
        "images": sum(example.source is not None for example in examples),
        "captions": len(captions),
        "unique_captions": len(set(captions)) / max(1, len(captions)),
        "mean_words": float(np.mean(lengths)),
        "most_words": max(lengths),
        "concepts": len({cui for cuis in concepts for cui in cuis}),
        "mean_concepts": sum(map(len, concepts)) / max(1, len(concepts)),
    }


def _length_histogram(captions: Sequence[str]) -> dict[str, int]:
    counts = np.histogram([len(caption.split()) for caption in captions], [*_LENGTH_BINS, np.inf])[0].tolist()
    labels = [f"{low} to {high - 1}" for low, high in pairwise(_LENGTH_BINS)]
    return dict(zip([*labels, f"{_LENGTH_BINS[-1]} or more"], counts, strict=True))


def _signature(example: Example) -> np.ndarray | str:
    try:
        return signature(read_image(example.image, least_side=128).pixels)
    except InputError as error:
        return str(error)


def _image_faults(parts: dict[str, list[Example]]) -> dict[str, Any]:
    listed = [(part, example) for part, examples in parts.items() for example in examples if example.source]
    results = list(track(ordered_map(_signature, (example for _, example in listed)), "Reading images", len(listed)))
    read = [
        {"split": part, "id": example.id}
        for (part, example), each in zip(listed, results, strict=True)
        if not isinstance(each, str)
    ]
    pairs = duplicate_pairs(np.array([each for each in results if not isinstance(each, str)]))
    return {
        "unreadable": [each for each in results if isinstance(each, str)],
        "duplicate_images": [
            {"first": read[first], "second": read[second], "similarity": score} for first, second, score in pairs
        ],
    }


def corpus_stats(corpus: Corpus, against: Corpus | None = None) -> dict[str, Any]:
    captions = [example.caption for example in corpus if example.caption]
    words = Counter(word for caption in captions for word in tokens(caption) if word not in _STOP_WORDS)
    names, concepts = concept_names() | corpus.names, Counter(cui for example in corpus for cui in example.cuis or ())
    parts = corpus.splits | {
        f"other {split}": examples for split, examples in (against.splits if against else {}).items()
    }
    groups = {part: {example.group for example in examples if example.group} for part, examples in parts.items()}
    return {
        "splits": {part: _split_stats(examples) for part, examples in parts.items()},
        "caption_lengths": _length_histogram(captions),
        "commonest_words": dict(words.most_common(_SHOWN)),
        "commonest_captions": dict(Counter(captions).most_common(5)),
        "commonest_concepts": [
            {"cui": cui, "name": names.get(cui) or cui, "images": count} for cui, count in concepts.most_common(_SHOWN)
        ],
        "shared_articles": [
            {"splits": [first, second], "articles": sorted(groups[first] & groups[second])}
            for first, second in combinations(parts, 2)
            if groups[first] and groups[second]
        ],
        **_image_faults(parts),
    }


def _chart(title: str, counts: dict[str, int]) -> list[Chart]:
    bars = [
        Bar(label if len(label) <= 70 else f"{label[:67]}...", count, f"{count:,}") for label, count in counts.items()
    ]
    return [Chart(title, bars)] if any(counts.values()) else []


def stats_blocks(stats: dict[str, Any]) -> Iterator[Block]:
    formats = {"unique_captions": ".1%", "mean_words": ".1f", "mean_concepts": ".1f"}
    columns = list(next(iter(stats["splits"].values())))
    rows = [
        [split, *(format(own[column], formats.get(column, ",")) for column in columns)]
        for split, own in stats["splits"].items()
    ]
    yield Grid("Splits", ["split", *(column.replace("_", " ") for column in columns)], rows)
    yield from _chart("Words in a caption", stats["caption_lengths"])
    yield from _chart("Commonest words", stats["commonest_words"])
    yield from _chart("Commonest captions", stats["commonest_captions"])
    yield from _chart(
        "Commonest concepts",
        {f"{each['name']} ({each['cui']})": each["images"] for each in stats["commonest_concepts"]},
    )
    if shared := stats["shared_articles"]:
        rows = [
            [" and ".join(each["splits"]), f"{len(each['articles']):,}", ", ".join(each["articles"][:5])]
            for each in shared
        ]
        yield Grid("Articles or patients in two splits", ["splits", "shared", "examples"], rows)
    pairs = stats["duplicate_images"]
    across = sorted(pairs, key=lambda pair: pair["first"]["split"] == pair["second"]["split"])
    leaks = sum(pair["first"]["split"] != pair["second"]["split"] for pair in pairs)
    rows = [
        [*(f"{pair[side]['split']}: {pair[side]['id']}" for side in ("first", "second")), f"{pair['similarity']:.3f}"]
        for pair in across
    ]
    note = f"{len(pairs):,} pairs, {leaks:,} of them across splits. --json lists all."
    yield Grid("Duplicate images", ["image", "same as", "similarity"] if rows else [], rows[: 2 * _SHOWN], note)
    if stats["unreadable"]:
        yield Grid(
            f"{len(stats['unreadable']):,} unreadable images", [], [[fault] for fault in stats["unreadable"][:_SHOWN]]
        )
