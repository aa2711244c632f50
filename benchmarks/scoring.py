"""evaluate, beside the reference packages."""

import csv
from itertools import cycle, islice

import bert_score
from nltk.translate.bleu_score import sentence_bleu
from pycocoevalcap.cider.cider import Cider
from rouge_score.rouge_scorer import RougeScorer
from sklearn.metrics import f1_score

import radgloss
from benchmarks.timing import Result, call, command
from radgloss.datasets.tables import read_table
from radgloss.evaluation import overlap

ROWS, BERT_ROWS, BERT_MODEL = 10_000, 400, "distilbert/distilbert-base-uncased"


def _values(workspace, split, task, count):
    rows = read_table(workspace.data / f"rocov2-labels/{split}_{task}.csv").rows
    return [row.caption or ";".join(row.cuis or ()) for row in islice(cycle(rows), count)]


def _table(workspace, split, task, count):
    with (file := workspace.scratch / f"{split}-{task}-{count}.csv").open("w", newline="", encoding="utf-8") as text:
        csv.writer(text).writerows([("ID", task), *enumerate(_values(workspace, split, task, count))])
    return file


def _f1_row_by_row(predicted, truth):
    """The official scorer's method: one scikit-learn call an image."""
    for sides in zip(truth, predicted, strict=True):
        sets = [set(side.split(";")) for side in sides]
        f1_score(*([cui in side for cui in set.union(*sets)] for side in sets))


def measure(workspace):
    def files(task, count):
        return _table(workspace, "valid", task, count), _table(workspace, "test", task, count)

    sample = [_values(workspace, split, "concepts", 1000) for split in ("valid", "test")]
    a_row = call(lambda: _f1_row_by_row(*sample)).seconds / 1000
    for count in (ROWS, 10 * ROWS):
        run, truth = files("concepts", count)
        timing = command("evaluate", run, "--truth", truth, "--json", repeats=3 if count == ROWS else 1)
        yield Result(f"`evaluate`, {count:,} concept rows", timing, "scikit-learn row by row", a_row * count)
        timing = call(lambda run=run, truth=truth: radgloss.evaluate(run, truth).summaries)
        yield Result("The same in Python", timing, "scikit-learn row by row", a_row * count)
        run, truth = files("captions", count)
        yield Result(f"`evaluate`, {count:,} captions, default metrics", command("evaluate", run, "--truth", truth))

    mine, theirs = (
        [overlap.clean(text) for text in _values(workspace, split, "captions", ROWS)] for split in ("valid", "test")
    )
    pairs, rouge = list(zip(theirs, mine, strict=True)), RougeScorer(["rouge1"])
    numbered = [{at: [text] for at, text in enumerate(side)} for side in (theirs, mine)]
    for name, ours, package, reference in (
        ("ROUGE-1", overlap.rouge1, "rouge-score", lambda: [rouge.score(*pair) for pair in pairs]),
        ("BLEU-1", overlap.bleu1, "NLTK", lambda: [sentence_bleu([a.split()], b.split(), (1,)) for a, b in pairs]),
        ("CIDEr", overlap.cider, "pycocoevalcap", lambda: Cider().compute_score(*numbered)),
    ):
        timing = call(lambda ours=ours: ours(mine, theirs), 3)
        yield Result(f"{name}, {ROWS:,} captions", timing, package, call(reference).seconds)

    def bertscore(count, exact):
        options = {"metrics": ["bertscore"], "models": {"bertscore": BERT_MODEL}, "exact": exact}
        return radgloss.evaluate(*files("captions", count), **options).runs[0].scores["bertscore"].value

    bertscore(2, True)  # downloads the model
    options = {"model_type": BERT_MODEL, "num_layers": 5, "idf": True, "nthreads": 0}
    reference = call(lambda: bert_score.score(mine[:BERT_ROWS], theirs[:BERT_ROWS], **options)).seconds
    for exact in (False, True):
        timing = call(lambda exact=exact: bertscore(BERT_ROWS, exact))
        yield Result(
            f"BERTScore on DistilBERT, {BERT_ROWS} captions{', exact' * exact}", timing, "bert_score", reference
        )
