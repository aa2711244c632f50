"""The model-backed metrics, on small random networks of the official architectures."""

import io
import json
import sys
from types import SimpleNamespace

import bert_score
import numpy as np
import pytest
import sentencepiece
import torch
import transformers as hf
from nltk.translate.meteor_score import single_meteor_score
from PIL import Image
from safetensors.torch import save_file
from support import run, scene, write_csv
from tiny_networks import tiny_siglip
from tokenizers.pre_tokenizers import ByteLevel

import radgloss
from radgloss.datasets.tables import read_table
from radgloss.evaluation import meteor
from radgloss.evaluation.learned import backends
from radgloss.evaluation.overlap import clean

REFERENCES = [
    "Axial CT of the liver showing a 3 cm abscess.",
    "Chest X-ray, normal.",
    "MRI of the knee " * 213,
    "Scan.",
]
PREDICTED = ["CT shows the liver.", "Chest X-ray, normal.", "Sagittal MRI of the left knee.", ""]
SHAPE = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 64}


def score(folder, metrics, predicted=PREDICTED, references=REFERENCES, **options):
    mine, truth = (
        write_csv(folder / name, ["ID", "Caption"], [(f"i{at}", text) for at, text in enumerate(texts)])
        for name, texts in (("run.csv", predicted), ("truth.csv", references))
    )
    scores = radgloss.evaluate(mine, truth, metrics=metrics, images=folder, **{"exact": True} | options).runs[0].scores
    return [scores[metric] for metric in metrics]


def numbered(tokens):
    return {token: number for number, token in enumerate(tokens)}


@pytest.fixture
def in_bfloat16(monkeypatch):
    monkeypatch.setattr(backends, "has_fast_bfloat16", lambda device: True)


@pytest.fixture(scope="module")
def deberta(tmp_path_factory):
    torch.manual_seed(0)
    folder, vocabulary = (
        tmp_path_factory.mktemp("metric"),
        numbered(["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]", *sorted(ByteLevel.alphabet())]),
    )
    hf.DebertaTokenizer(vocab=vocabulary, merges=[], model_max_length=512).save_pretrained(folder)
    attention = {"relative_attention": True, "pos_att_type": ["c2p", "p2c"], "position_biased_input": False}
    hf.DebertaModel(
        hf.DebertaConfig(vocab_size=len(vocabulary), initializer_range=0.2, **attention, **SHAPE)
    ).save_pretrained(folder)
    return str(folder)


def assert_matches_bert_score(folder, model, layer, predicted, references):
    names, options = (
        ["bertscore", "bertscore_recall", "bertscore_2024"],
        {"models": {"bertscore": model}, "layer": layer},
    )
    ours = score(folder, names, predicted, references, **options)
    cleaned = [[clean(text) for text in side] for side in (predicted, references)]
    with_idf, plain = (
        bert_score.score(*cleaned, model_type=model, num_layers=layer, idf=idf, batch_size=1, nthreads=0)
        for idf in (True, False)
    )
    for mine, theirs in zip(ours, (with_idf[2], with_idf[1], plain[2]), strict=True):
        assert np.allclose(mine.per_image, theirs, atol=1e-4)
        assert (mine.settings["model"], mine.settings["layer"], mine.settings["official_model"]) == (
            model,
            layer,
            False,
        )
    return ours[0].value


def test_bertscore_on_deberta(tmp_path, deberta):
    assert_matches_bert_score(tmp_path, deberta, 2, PREDICTED[:3], REFERENCES[:3])


def test_bertscore_on_deberta_in_bfloat16(tmp_path, deberta, in_bfloat16):
    exact, fast = (
        score(tmp_path, ["bertscore"], models={"bertscore": deberta}, exact=each)[0] for each in (True, False)
    )
    assert fast.per_image == pytest.approx(exact.per_image, abs=0.01)
    assert fast.settings["precision"] == "bfloat16"


def test_bertscore_on_real_weights_and_captions(tmp_path, data):
    captions = [row.caption for row in read_table(data / "roco-mini/valid_captions.csv").rows[:48]]
    model = "distilbert/distilbert-base-uncased"
    exact = assert_matches_bert_score(tmp_path, model, 5, captions[:24], captions[24:])
    [fast] = score(tmp_path, ["bertscore"], captions[:24], captions[24:], models={"bertscore": model}, exact=False)
    assert fast.value == pytest.approx(exact, abs=1e-3)


def test_medbertscore_differs_only_where_there_are_entities(tmp_path, deberta):
    texts = [*PREDICTED, "it is so"], [*REFERENCES, "so it was"]
    models = dict.fromkeys(("bertscore", "medbertscore"), deberta)
    plain, medical = score(tmp_path, ["bertscore_2024", "medbertscore"], *texts, models=models)
    assert medical.per_image[[1, 3, 4]] == pytest.approx([1, 0, plain.per_image[4]], abs=1e-5)
    assert abs(medical.per_image[0] - plain.per_image[0]) > 1e-4
    assert medical.settings["approximate"]


@pytest.mark.parametrize("metric", ["bleurt", "clinicalbleurt"])
def test_bleurt_is_the_network_on_reference_then_candidate(tmp_path, metric, in_bfloat16):
    folder, model = tmp_path / "bleurt", io.BytesIO()
    texts = [clean(text) for text in REFERENCES + PREDICTED]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=model,
        vocab_size=34,
        control_symbols=["[CLS]", "[SEP]"],
        minloglevel=2,
    )
    config = hf.RemBertConfig(vocab_size=34, input_embedding_size=16, num_labels=1, initializer_range=0.3, **SHAPE)
    network = hf.RemBertForSequenceClassification(config).eval()
    folder.mkdir()
    (folder / "spm.model").write_bytes(model.getvalue())
    (folder / "config.json").write_text(json.dumps(config.to_dict() | {"embedding_size": 16, "model_type": "bleurt"}))
    weights = {
        name.replace("rembert", "bleurt").replace("embedding_hidden_mapping_in", "embedding_projection"): value
        for name, value in network.state_dict().items()
    }
    save_file(weights, folder / "model.safetensors")
    [ours] = score(tmp_path, [metric], models={metric: str(folder)})

    pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    first = [pieces["[CLS]"], *pieces.encode(texts[0]), pieces["[SEP]"]]
    second = [*pieces.encode(texts[4]), pieces["[SEP]"]]
    segments = torch.tensor([[0] * len(first) + [1] * len(second)])
    expected = network(torch.tensor([first + second]), token_type_ids=segments).logits.item()
    assert ours.per_image[[0, 3]] == pytest.approx([expected, 0], abs=1e-4)
    [fast] = score(tmp_path, [metric], models={metric: str(folder)}, exact=False)
    assert fast.per_image == pytest.approx(ours.per_image, abs=0.1)


def test_clipscore_follows_its_paper(tmp_path, in_bfloat16):
    torch.manual_seed(0)
    letters = sorted(ByteLevel.alphabet())
    vocabulary = numbered([*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"])
    text = SHAPE | {"vocab_size": 514, "bos_token_id": 512, "eos_token_id": 513}
    network = hf.CLIPModel(
        hf.CLIPConfig(text_config=text, vision_config=SHAPE | {"image_size": 32, "patch_size": 8}, projection_dim=2)
    )
    sizes = {"size": {"shortest_edge": 32}, "crop_size": 32}
    processor = hf.CLIPProcessor(hf.CLIPImageProcessor(**sizes), hf.CLIPTokenizer(vocab=vocabulary, merges=[]))
    images = [Image.fromarray(scene(seed)).convert("RGB") for seed in range(4)]
    for at, image in enumerate(images):
        image.save(tmp_path / f"i{at}.png")
    prompts = [f"A photo depicts {text}" for text in PREDICTED + REFERENCES]
    inputs = processor(text=prompts, images=images, padding=True, truncation=True, max_length=77, return_tensors="pt")
    with torch.no_grad():
        outputs = network.eval()(**inputs)
        if outputs.logits_per_image[0, 0] < 0:  # so that not every score is clipped to zero
            network.visual_projection.weight.neg_()
            outputs = network(**inputs)
    for part in (network, processor):
        part.save_pretrained(tmp_path / "clip")
    mine, theirs = outputs.text_embeds.split(4)
    to_image, to_reference = (
        torch.cosine_similarity(mine, other).clamp(min=0)[:3] for other in (outputs.image_embeds, theirs)
    )
    plain, referenced = score(tmp_path, ["clipscore", "refclipscore"], models={"clipscore": str(tmp_path / "clip")})
    assert plain.per_image == pytest.approx([*2.5 * to_image.numpy(), 0], abs=1e-4)
    assert referenced.per_image == pytest.approx([*2 / (0.4 / to_image + 1 / to_reference).numpy(), 0], abs=1e-4)
    [fast] = score(tmp_path, ["clipscore"], models={"clipscore": str(tmp_path / "clip")}, exact=False)
    assert fast.per_image == pytest.approx(plain.per_image, abs=0.1)


def test_meteor_matches_nltk(tmp_path, monkeypatch):
    """WordNet is a separate download, so both sides use a thesaurus of one entry."""
    lemmas = [SimpleNamespace(name=lambda word=word: word) for word in ("liver", "abscess")]
    thesaurus = SimpleNamespace(synsets=lambda word: [SimpleNamespace(lemmas=lambda: lemmas)] * (word == "liver"))
    monkeypatch.setattr(meteor, "wordnet", thesaurus)
    pairs = zip(REFERENCES, PREDICTED, strict=True)
    expected = [
        single_meteor_score(clean(theirs).split(), clean(mine).split(), wordnet=thesaurus) for theirs, mine in pairs
    ]
    assert score(tmp_path, ["meteor"])[0].per_image == pytest.approx(expected)


def test_a_medcat_pack_replaces_the_built_in_linker(tmp_path, monkeypatch):
    def get_entities(text):
        entity = {"start": 0, "end": 2, "cui": "C1" if "CT" in text else f"C{len(text)}", "type_ids": ["T060"]}
        return {"entities": {0: entity, 1: entity | {"cui": "C2", "type_ids": ["T003"]}}}  # a type that is not scored

    pack = SimpleNamespace(load_model_pack=lambda path: SimpleNamespace(get_entities=get_entities))
    monkeypatch.setitem(sys.modules, "medcat", SimpleNamespace(__spec__=True))
    monkeypatch.setitem(sys.modules, "medcat.cat", SimpleNamespace(CAT=pack))
    [result] = score(tmp_path, ["umls_f1"], medcat=tmp_path / "pack.zip")
    assert result.per_image.tolist() == [1, 1, 0, 0]
    assert result.settings == {"entities": "MedCAT, pack.zip", "approximate": False}


def test_a_model_that_cannot_be_had_is_never_substituted(tmp_path):
    table = write_csv(tmp_path / "t.csv", ["ID", "Caption"], [("a", "CT")])
    missing = run(
        "evaluate", table, "--truth", table, "--metrics", "bertscore", "--metric-model", f"bertscore={tmp_path}"
    )
    assert (missing.code, missing.out) == (2, "")
    assert "no hub id" in run("evaluate", table, "--truth", table, "--metrics", "clinicalbleurt").err


@pytest.fixture(scope="module")
def entailing(deberta, tmp_path_factory):
    labels, folder = {0: "neutral", 1: "ENTAILMENT", 2: "contradiction"}, tmp_path_factory.mktemp("nli")
    hf.AutoModelForSequenceClassification.from_pretrained(deberta, id2label=labels).save_pretrained(folder)
    hf.AutoTokenizer.from_pretrained(deberta).save_pretrained(folder)
    return str(folder)


def test_alignscore_takes_each_sentence_s_best_chunk(entailing, tmp_path):
    classify, chunks = (
        hf.pipeline("text-classification", entailing, top_k=None),
        ["A " * 180 + "cyst.", "B " * 180 + "rib."],
    )
    claims = ["CT as in Fig. 2 shows it.", "No mass."]

    def support(chunk, claim):
        return next(
            each["score"] for each in classify({"text": chunk, "text_pair": claim}) if each["label"] == "ENTAILMENT"
        )

    [found] = score(
        tmp_path, ["alignscore"], [" ".join(claims), ""], [" ".join(chunks)] * 2, models={"alignscore": entailing}
    )
    expected = np.mean([max(support(chunk, claim) for chunk in chunks) for claim in claims])
    assert found.per_image.tolist() == pytest.approx([expected, 0], abs=1e-4)


@pytest.mark.parametrize("exact", [True, False])
def test_alignscore_reads_its_own_kind_of_checkpoint(deberta, tmp_path, in_bfloat16, exact):
    tokenizer, head = hf.AutoTokenizer.from_pretrained(deberta), torch.nn.Linear(32, 3)
    network = hf.RobertaModel(hf.RobertaConfig(vocab_size=len(tokenizer), pad_token_id=0, **SHAPE)).eval()
    tokenizer.save_pretrained(tmp_path)
    network.config.save_pretrained(tmp_path)
    state = torch.nn.ModuleDict({"base_model": network, "tri_layer": head}).state_dict()
    torch.save({"state_dict": state}, file := tmp_path / "a.ckpt")
    [found] = score(tmp_path, ["alignscore"], ["CT."], ["MRI."], models={"alignscore": str(file)}, exact=exact)
    pooled = network(tokenizer("MRI.", "CT.", return_tensors="pt").input_ids).pooler_output
    assert found.value == pytest.approx(head(pooled).softmax(1)[0, 0].item(), abs=1e-5 if exact else 0.01)


def test_the_ranking_is_a_mean_of_means_and_stand_ins_are_labelled(deberta, entailing, tmp_path):
    for number in range(4):
        Image.fromarray(scene(number)).save(tmp_path / f"i{number}.png")
    models = {"bertscore": deberta, "alignscore": entailing, "similarity": tiny_siglip(tmp_path / "siglip")}
    names = ["overall_2025", "bertscore", "rouge1", "similarity", "umls_f1", "alignscore"]
    overall, *parts = (each.value for each in score(tmp_path, names, models=models, layer=2))
    assert overall == pytest.approx((np.mean(parts[:3]) + np.mean(parts[3:])) / 2)
    command = "evaluate", tmp_path / "run.csv", "--truth", tmp_path / "truth.csv", "--metrics=overall_2025", "--layer=2"
    assert "name a stand-in" in run(*command).err
    files = "--per-image", tmp_path / "each.csv", "--report", tmp_path / "page.html"
    shown = run(*command, *files, *(f"--metric-model={metric}={name}" for metric, name in models.items())).out
    for text in (shown, (tmp_path / "page.html").read_text()):
        assert "overall_2025 (unofficial)" in text and "rouge1 (unofficial)" not in text
    assert "overall_2025" in (tmp_path / "each.csv").read_text().splitlines()[1]
