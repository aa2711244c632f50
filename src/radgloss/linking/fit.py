"""Fits the built-in linker: python -m radgloss.linking.fit CAPTIONS CONCEPTS CUI_MAPPING [FOLDER]"""

import json
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file
from scipy.sparse import csr_matrix
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.neural_network import MLPClassifier

from radgloss.datasets.tables import read_pairs, read_table
from radgloss.f1 import f1
from radgloss.linking.linker import FOLDER, best_by_concept, judge, run_network, term_weights
from radgloss.linking.phrases import LONGEST_PHRASE, Mention, PhraseBook, Trigger, mention_features, ngrams, stems

_COMMON = 40
_FOLDS = KFold(10, shuffle=True, random_state=0)
_NAME_FILLER = re.compile(
    r"\(.*?\)|^(?:bone |body )?structure of |^entire |(?: body| bone| anatomical)? structure$"
    r"|,? (?:device|nos|finding)$| (?:region|area|behavior|tissue|specimen)$|^pathologic(?:al)? "
)


def _name_phrases(name: str) -> set[str]:
    """How a caption might write a UMLS name: "Structure of left kidney", "Hernia, Inguinal"."""
    forms = {name.lower(), _NAME_FILLER.sub("", name.lower())}
    forms |= {" ".join(reversed(form.split(", "))) for form in forms}
    for form in list(forms):
        if " of " in form:
            part, whole = form.split(" of ", 1)
            forms |= {f"{whole} {part}", f"{part} of the {whole}"}
    return {" ".join(stems(form)) for form in forms} - {""}


def _covering_phrases(
    positives: set[int], phrases_of: Sequence[set[str]], users: Mapping[str, set[int]]
) -> Iterator[str]:
    """Greedily, the phrases that best explain the captions of one concept that are still unexplained."""
    hits = Counter(phrase for row in positives for phrase in phrases_of[row])
    candidates = sorted(phrase for phrase, count in hits.items() if count >= 0.25 * len(users[phrase]))
    misses = {phrase: len(users[phrase]) - hits[phrase] for phrase in candidates}
    while positives and candidates:
        worth = [
            (new := hits[phrase]) * new / (new + 2 * misses[phrase] + 1) - 0.02 * phrase.count(" ")
            for phrase in candidates
        ]
        best = candidates[int(np.argmax(worth))]
        if hits[best] < 2:
            return
        yield best
        hits.subtract(phrase for row in positives & users[best] for phrase in phrases_of[row])
        positives = positives - users[best]
        candidates = [phrase for phrase in candidates if hits[phrase] >= 2]


def _learn_phrases(
    phrases_of: Sequence[set[str]], truth: np.ndarray, rows: np.ndarray, names: Sequence[str]
) -> PhraseBook:
    users: defaultdict[str, set[int]] = defaultdict(set)
    for row in rows.tolist():
        for phrase in phrases_of[row]:
            users[phrase].add(row)
    triggers = defaultdict(list)
    for concept, name in enumerate(names):
        positives, own = set(rows[truth[rows, concept]].tolist()), _name_phrases(name)
        for phrase in sorted({*own, *_covering_phrases(positives, phrases_of, users)}):
            triggers[phrase].append(Trigger(concept, len(users[phrase] & positives), len(users[phrase]), phrase in own))
    return PhraseBook(dict(triggers))


def _network(name: str, hidden: int, inputs: Any, truth: Any, **options: float) -> dict[str, np.ndarray]:
    fitted = MLPClassifier((hidden,), random_state=0, n_iter_no_change=5, **options).fit(inputs, truth)
    layers = enumerate(zip(fitted.coefs_, fitted.intercepts_, strict=True))
    return {
        f"{name}.{at}.{part}": value
        for at, pair in layers
        for part, value in zip(("weight", "bias"), pair, strict=True)
    }


def _term_matrix(words: Sequence[Sequence[str]]) -> tuple[list[str], np.ndarray, csr_matrix]:
    uses = Counter(term for each in words for term in set(ngrams(each, 2)))
    terms = sorted(term for term, count in uses.items() if count >= 3)
    idf, column = (
        np.log(len(words) / np.array([uses[term] for term in terms])) + 1,
        {term: at for at, term in enumerate(terms)},
    )
    columns, values = zip(*(term_weights(each, column, idf) for each in words), strict=True)
    starts = np.cumsum([0, *map(len, columns)])
    return (
        terms,
        idf,
        csr_matrix((np.concatenate(values), np.concatenate(columns).astype(int), starts), (len(words), len(terms))),
    )


def fit(captions: Sequence[str], concepts: Sequence[Sequence[str]], names: Mapping[str, str], out: Path) -> float:
    """Each stage learns from the held-out predictions of the one before. Returns F1 on those."""
    uses = Counter(cui for cuis in concepts for cui in cuis)
    cuis = sorted({*uses, *names}, key=lambda cui: (-uses[cui], cui))
    listed_names, column = [names.get(cui, "") for cui in cuis], {cui: at for at, cui in enumerate(cuis)}
    truth = np.zeros((len(captions), len(cuis)), bool)
    for row, own in enumerate(concepts):
        truth[row, [column[cui] for cui in own]] = True
    words = [stems(caption) for caption in captions]
    phrases_of = [set(ngrams(each, LONGEST_PHRASE)) for each in words]

    mentions: list[list[Mention]] = [[] for _ in words]
    for seen, unseen in _FOLDS.split(words):
        book = _learn_phrases(phrases_of, truth, seen, listed_names)
        for row in unseen:
            mentions[row] = book.mentions(words[row])
    right = [truth[row, mention.trigger.concept] for row, found in enumerate(mentions) for mention in found]
    weights = _network("mention", 32, [row for found in mentions for row in mention_features(found)], right)
    scores = best_by_concept(mentions, judge(weights, mentions), len(cuis))

    terms, idf, matrix = _term_matrix(words)
    linear, common = LogisticRegression(alpha=0.05, solver="newton-cg"), truth[:, :_COMMON]
    logits = np.column_stack(
        [cross_val_predict(linear, matrix, each, cv=_FOLDS, method="decision_function") for each in common.T]
    )
    fitted = np.array([np.append(linear.fit(matrix, each).coef_, linear.intercept_) for each in common.T]).T
    inputs = np.hstack([logits / 4, scores[:, :_COMMON]])
    weights |= _network("common", 128, inputs, common, alpha=0.03, max_iter=150)
    weights |= {"idf": idf, "terms": fitted[:-1], "bias": fitted[-1]}
    scores[:, :_COMMON] = run_network(weights, "common", inputs)

    def mean_f1(threshold: float) -> float:
        chosen = scores >= threshold
        return float(f1((chosen & truth).sum(1), chosen.sum(1), truth.sum(1), 0).mean())

    threshold = max((np.arange(6, 13) / 20).tolist(), key=mean_f1)
    phrases = _learn_phrases(phrases_of, truth, np.arange(len(words)), listed_names).triggers
    settings = {"cuis": cuis, "names": listed_names, "threshold": threshold, "phrases": phrases, "terms": terms}
    out.mkdir(exist_ok=True)
    (out / "linker.json").write_text(json.dumps(settings, separators=(",", ":")), encoding="utf-8")
    save_file(
        {name: np.ascontiguousarray(value, np.float16) for name, value in weights.items()}, out / "weights.safetensors"
    )
    return mean_f1(threshold)


def main(captions: Path, concepts: Path, mapping: Path, out: Path = FOLDER) -> None:
    labels = {row.id: row.cuis or () for row in read_table(concepts).rows}
    rows = [row for row in read_table(captions).rows if row.id in labels]
    score = fit(
        [row.caption or "" for row in rows], [labels[row.id] for row in rows], read_pairs(mapping, "cui", "name"), out
    )
    print(f"F1 on the fitted captions, with held-out first stages: {score:.4f}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
