"""Files of probabilities, ensembles of them, thresholds, and reranked captions."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer
from sklearn.metrics import f1_score
from support import read_jsonl, run, write_csv
from tiny_networks import tiny_siglip

import radgloss
from radgloss.datasets.examples import Example
from radgloss.datasets.probabilities import read_probabilities
from radgloss.datasets.tables import read_table
from radgloss.heads.rules import Truth, fit_rule
from radgloss.heads.selection import Members, Rule, choose
from radgloss.training.ensembles.search import METHODS, means, search

CUIS = [f"C{number:07}" for number in range(1, 13)]


def made_up(images, noises, seed=0):
    random = np.random.default_rng(seed)
    truth = random.random((images, len(CUIS))) < 0.25
    truth[:, 0] = True
    logits = [3 * truth - 2 + random.normal(0, noise, truth.shape) for noise in noises]
    examples = [Example(f"i{row}", cuis=tuple(np.array(CUIS)[own])) for row, own in enumerate(truth)]
    return truth, examples, [(1 / (1 + np.exp(-own))).astype(np.float32) for own in logits]


@given(st.integers(0, 1000), st.integers(2, 4))
def test_the_quick_scores_of_unions_and_votes_are_those_of_the_model(seed, count):
    truth, examples, scores = made_up(20, [2] * count, seed)
    members = {str(at): (CUIS[at:], own[:, at:], Rule()) for at, own in enumerate(scores)}
    for each in search(members, examples, ["union", "vote"], False):
        joined, chosen = Members([members[name] for name in each.members]), np.zeros_like(truth)
        chosen[:, [CUIS.index(cui) for cui in joined.cuis]] = joined.combined(each.combination)[1]
        assert each.f1 == pytest.approx(f1_score(truth, chosen, average="samples"))


def test_greedy_selection_weighs_the_better_members_more():
    _, examples, scores = made_up(400, [1.5, 2, *[8] * 10])
    best, *others = search({str(at): (CUIS, own, Rule()) for at, own in enumerate(scores)}, examples, METHODS, False)
    assert (best.how, best.members[:2]) == ("mean", ("0", "1")) and best.weights[0] > max(best.weights[2:], default=0)
    assert best.f1 > 0.03 + max(each.f1 for each in others if each.label == "alone")


def test_a_rule_is_not_scored_on_the_rows_that_it_was_fitted_to():
    matrix, examples, _ = made_up(120, [])
    noise, truth = np.random.default_rng(1).random(matrix.shape, np.float32), Truth(matrix, matrix.sum(1))
    [crossed] = means({"noise": (CUIS, noise, Rule())}, [1], examples, ["per-concept"])
    scores = crossed.combination.calibration.probabilities(np.log(noise / (1 - noise)))
    assert crossed.f1 < truth.f1(choose(scores, crossed.combination.rule, CUIS))


def test_a_rare_concept_s_threshold_stays_nearer_the_global_one():
    matrix = np.random.default_rng(0).random((1000, 6)) < [0.5, 0.5, 0.5, 0.5, 0.3, 0.015]
    scores = np.where(matrix, [0.9, 0.9, 0.9, 0.9, 0.21, 0.21], [0.7, 0.7, 0.7, 0.7, 0.01, 0.01])
    rule = fit_rule("per-concept", scores, Truth(matrix, matrix.sum(1)), CUIS[:6])
    assert rule.thresholds[CUIS[4]] < 0.35 < 0.6 < rule.thresholds[CUIS[5]] < rule.threshold


def test_other_tools_files_are_blended_into_a_run(tmp_path):
    truth, examples, (first, second) = made_up(300, [1.5, 1.5])
    ids, rows = [each.id for each in examples], [(each.id, ";".join(each.cuis)) for each in examples]
    write_csv(tmp_path / "corpus/valid_concepts.csv", ["ID", "CUIs"], rows[:200])
    reference = write_csv(tmp_path / "truth.csv", ["ID", "CUIs"], rows[200:])
    np.savez(tmp_path / "a.npz", ids=ids, cuis=CUIS, probabilities=first)
    lines = [[f"{id_}.jpg", *own[::-1]] for id_, own in zip(ids, second, strict=True)]
    halves = [
        write_csv(tmp_path / f"b{at}.csv", ["image", *CUIS[::-1]], own)
        for at, own in enumerate((lines[:200], lines[200:]))
    ]
    common = tmp_path / "a.npz", f"{halves[0]},{halves[1]}", "--data", tmp_path / "corpus"
    assert run("ensemble", *common, "--out", tmp_path / "run.csv").code == 0
    alone = f1_score(truth[200:], first[200:] > 0.5, average="samples")
    assert radgloss.evaluate(tmp_path / "run.csv", reference).summaries[0]["f1"] > alone + 0.03

    run("ensemble", *common, "--weights", "3,1", "--out", tmp_path / "blend.npz")
    order = np.argsort((3 * first + second)[200:].ravel())
    assert np.diff(read_probabilities([tmp_path / "blend.npz"]).values.ravel()[order]).min() > -1e-5
    assert "write a run" in run("ensemble", *common, "--out", tmp_path / "model").err
    assert "--overwrite" in run("ensemble", *common, "--out", tmp_path / "run.csv").err
    assert (
        "no row for 100 images" in run("ensemble", common[0], halves[0], *common[2:], "--out", tmp_path / "x.csv").err
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ID,C1\na,3.5\n", "sigmoid"),
        ("ID,C1\na,nan\n", "sigmoid"),
        ("ID,C1,C2\na,0.5\n", "line 2"),
        ("ID,CUIs\na,C1\n", "one column for each CUI"),
        ("ID,C1\na,1\na,0\n", "repeated id"),
        ("\ufeff;ID;C1\r\n0;a;0,25\r\n\r\n", None),
    ],
)
def test_a_table_of_probabilities(tmp_path, text, cause):
    (file := tmp_path / "p.csv").write_text(text)
    if cause:
        with pytest.raises(radgloss.RadglossError, match=f"p.csv.*{cause}"):
            read_probabilities([file])
    else:
        assert ((table := read_probabilities([file])).ids, table.values.tolist()) == (["a"], [[0.25]])


@pytest.mark.parametrize("suffix", [".npz", ".csv"])
def test_describe_saves_the_probabilities_behind_its_rows(trained, corpus, tmp_path, suffix):
    file, rows = tmp_path / f"p{suffix}", tmp_path / "rows.jsonl"
    run("describe", corpus, "--model", trained.folder.path, "--force", "--tta", "--probabilities", file, "--out", rows)
    table = read_probabilities([file])
    for row, id_, own in zip(read_jsonl(rows), table.ids, table.values, strict=True):
        assert row["id"] == id_ and "probabilities" not in row
        spots = (each for each in row["concepts"] if each["cui"] == "C0000001")
        assert all(each["score"] == pytest.approx(own[table.cuis.index(each["cui"])], abs=1e-4) for each in spots)
    if suffix == ".npz":
        assert table.seen.tolist() == [id_.startswith("train") for id_ in table.ids]
        result = run("thresholds", file, "--data", corpus, "--split", "train", "--out", tmp_path / "run.csv")
        assert "trained on most" in result.err


def test_thresholds_are_refitted_without_training(trained, corpus, tmp_path):
    ranking = radgloss.thresholds(trained.folder.path, corpus, tmp_path / "model")
    assert {each.setting for each in ranking} == {"expected-f1", "global", "per-concept"}
    assert radgloss.load(tmp_path / "model").config.combination == ranking[0].combination
    run("thresholds", tmp_path / "model", "--data", corpus, "--rule", "global", "--out", tmp_path / "run.csv")
    assert radgloss.evaluate(tmp_path / "run.csv", corpus / "test_concepts.csv").summaries[0]["f1"] == 1


@given(st.lists(st.lists(st.sampled_from("abcde"), min_size=1, max_size=6).map(" ".join), min_size=1, max_size=6))
def test_consensus_has_the_best_mean_rouge(tmp_path_factory, texts):
    (file := tmp_path_factory.getbasetemp() / "pool.jsonl").write_text(
        json.dumps({"id": "x1", "caption": texts[0], "candidates": texts})
    )
    agreement = {one: sum(RougeScorer(["rouge1"]).score(one, two)["rouge1"].fmeasure for two in texts) for one in texts}
    assert agreement[radgloss.rerank(file)["x1"]] == pytest.approx(max(agreement.values()))


def test_candidates_are_pooled_reranked_and_submitted(trained, corpus, tmp_path):
    options, test = ("--model", trained.folder.path, "--force", "--captions", "free"), corpus / "test"
    run("describe", test, *options, "--out", tmp_path / "one.csv")
    run("describe", test, *options, "--candidates", 4, "--out", tmp_path / "several.parquet")
    one, several = (read_table(tmp_path / name).rows for name in ("one.csv", "several.parquet"))
    assert [row.caption for row in one] == [row.candidates[0] for row in several]
    assert {len(set(row.candidates)) for row in several} <= {2, 3, 4}
    runs, out = (tmp_path / "one.csv", tmp_path / "several.parquet"), tmp_path / "best.csv"
    run("rerank", *runs, "--out", out)
    assert [row.caption for row in read_table(out).rows] == [row.caption for row in one]
    run("rerank", *runs, "--by", "similarity", "--images", test, "--model", tiny_siglip(tmp_path / "m"), "--out", out)
    picked, first = (
        radgloss.evaluate(
            each, corpus / "test_captions.csv", None, ["similarity"], test, models={"similarity": str(tmp_path / "m")}
        )
        .runs[0]
        .per_image["similarity"]
        for each in (out, runs[0])
    )
    assert (picked >= first - 0.02).all() and picked.mean() > first.mean()
    run("submit", out, "--task", "captions", "--ids", test, "--out", tmp_path / "captions.zip")
    assert [row.id for row in read_table(tmp_path / "captions.zip").rows] == [f"test_{n}" for n in range(96, 104)]
