"""The language captioner's network and search, against transformers' own, on random weights."""

import msgpack
import numpy as np
import pytest
import torch
from tiny_networks import tiny_language_model

from radgloss.captions.decoding import beam_search
from radgloss.captions.prefix import arrange
from radgloss.networks.captioners.bart import BartStepGraph
from radgloss.networks.captioners.language import LanguageCaptioner
from radgloss.networks.captioners.qformer import FirstStage, QFormer
from radgloss.networks.pretrained import load_language_model
from radgloss.networks.specs import LanguageSpec, ObjectSpec, QFormerSpec
from radgloss.training.loop import half_precision

VOCABULARY = [2, *range(40, 51)]
TEXTS = [[], [60, 61, 62], [63]]


def build(kind, folder):
    spec = LanguageSpec(name=tiny_language_model(kind, folder), objects=ObjectSpec())
    return spec, LanguageCaptioner(spec, load_language_model(spec, torch.float32), 8, 6, VOCABULARY, [2]).eval()


def inputs(spec, captioner, rows=(0, 1, 2)):
    random = np.random.default_rng(0)
    tokens, objects = 5 * random.normal(size=(3, 5, 8)), random.random((3, 4, 11))
    objects[0, 1:], objects[2, 3:] = 0, 0
    arranged = arrange(spec, tokens[list(rows)], objects[list(rows)], [TEXTS[row] for row in rows], captioner.is_causal)
    return {name: torch.from_numpy(values) for name, values in arranged.items()}


@pytest.mark.parametrize("kind", ["bart", "t5", "mistral", "biogpt", "gpt2"])
@torch.no_grad()
def test_padding_changes_nothing_and_steps_equal_one_pass(kind, tmp_path):
    spec, captioner = build(kind, tmp_path)
    previous = torch.tensor([[0, 3, 5, 7]] * 3)
    whole = captioner(previous, **inputs(spec, captioner)).log_softmax(2)
    for row in range(3):
        alone = captioner(previous[:1], **inputs(spec, captioner, [row])).log_softmax(2)
        assert torch.allclose(alone[0], whole[row], atol=1e-4)
    assert not torch.allclose(whole[0], whole[1], atol=1e-3)
    state = captioner.begin(**inputs(spec, captioner))[[2, 2, 0]]
    for at in range(4):
        scores, state = captioner.step(state, previous[:, at])
        assert torch.allclose(scores, whole[[2, 2, 0], at], atol=1e-4)


@pytest.mark.parametrize("kind", ["bart", "t5", "mistral", "biogpt", "gpt2"])
@pytest.mark.parametrize("has_bfloat16", [True, False])
@torch.no_grad()
def test_each_precision_that_training_chooses_keeps_the_scores(kind, has_bfloat16, tmp_path):
    spec, captioner = build(kind, tmp_path)
    half, previous = half_precision(captioner, torch.device("cuda"), has_bfloat16), torch.tensor([[0, 3, 5, 7]] * 3)
    assert (half is None) == (kind == "t5" and not has_bfloat16)
    exact = captioner(previous, **inputs(spec, captioner)).softmax(2)
    with torch.autocast("cpu", half or torch.bfloat16, enabled=half is not None):
        assert torch.allclose(captioner(previous, **inputs(spec, captioner)).float().softmax(2), exact, atol=0.1)


@torch.no_grad()
def test_the_bart_step_graph_equals_transformers(tmp_path):
    spec, captioner = build("bart", tmp_path)
    for weight in captioner.model.parameters():
        weight += 0.1 * torch.randn_like(weight)  # biases start at zero
    given, previous = inputs(spec, captioner), torch.tensor([[0, 3, 5, 7]] * 3)
    whole, memory = captioner(previous, **given).log_softmax(2), captioner.begin(**given).memory
    graph, past = BartStepGraph(captioner), torch.zeros(2, 3, 2, 1, 32)
    for at in range(4):
        outputs = graph(previous[:, [at, at]], torch.tensor([at]), past, memory, given["mask"])
        assert torch.allclose(outputs["log_probabilities"], whole[:, at].repeat_interleave(2, 0), atol=1e-4)
        past = torch.cat([past, outputs["inputs"].view(2, 3, 2, 1, 32)], 3)


@pytest.mark.parametrize("penalty", [0.0, 0.8, 1.5])
@torch.no_grad()
def test_beam_search_equals_generate(tmp_path, penalty):
    spec = LanguageSpec(name=tiny_language_model("bart", tmp_path))
    model = load_language_model(spec, torch.float32).eval()
    model.final_logits_bias[0, 8:] = -1e4  # few tokens, so that endings and repeats are likely
    prefix, numbers = 3 * torch.randn(12, 4, 32), [2, 0, 1, *range(3, 285)]
    search = {"num_beams": 3, "length_penalty": penalty, "no_repeat_ngram_size": 3, "forced_eos_token_id": None}
    theirs = model.generate(inputs_embeds=prefix, max_new_tokens=9, **search)[:, 1:].tolist()
    captioner = LanguageCaptioner(spec, model, 8, 0, numbers, [2]).eval()
    captioner.prefix = lambda: prefix

    def step(state, previous):
        scores, state = captioner.step(state, torch.from_numpy(previous))
        return scores.numpy(), state

    ours = [own[0] for own in beam_search(step, captioner.begin(torch.ones(12, 4).long()), None, 3, 9, penalty)]
    assert [[numbers[token] for token in each] for each in ours] == [each[: [*each, 2].index(2)] for each in theirs]


@torch.no_grad()
def test_each_first_stage_objective_hides_what_it_should():
    stage = FirstStage(QFormer(QFormerSpec(queries=2, width=16, layers=2), 8, 0), 9, 4, 0)
    image, text, present = torch.randn(1, 5, 8), torch.tensor([[0, 1, 2]]), torch.ones(1, 3, dtype=torch.bool)

    def unchanged(objective, other_image, other_text):
        before, after = (stage._both(*each, present, objective) for each in ((image, text), (other_image, other_text)))
        return torch.allclose(before[0], after[0], atol=1e-6), torch.allclose(
            before[1][:, :2], after[1][:, :2], atol=1e-6
        )

    later_word = image, torch.tensor([[0, 1, 5]])
    assert [unchanged(each, *later_word) for each in ("contrast", "generate", "match")] == [
        (True, False),
        (True, True),
        (False, False),
    ]
    assert [unchanged(each, -image, text)[1] for each in ("contrast", "generate", "match")] == [True, False, False]
    assert torch.allclose(stage._both(image, text, present, "contrast")[0], stage.qformer(image), atol=1e-5)


def test_a_t5_that_is_published_for_flax_loads(tmp_path):
    spec, tree = LanguageSpec(name=tiny_language_model("t5", tmp_path)), {}
    original = load_language_model(spec, torch.float32)
    for name, module in original.named_modules():
        if hasattr(module, "weight") and not name.endswith(("embed_tokens", "lm_head")):
            key = {torch.nn.Linear: "kernel", torch.nn.Embedding: "embedding"}.get(type(module), "weight")
            values, node = (module.weight.T if key == "kernel" else module.weight).detach().numpy(), tree
            for part in name.split("."):
                node = node.setdefault(part, {})
            node[key] = msgpack.ExtType(1, msgpack.packb((values.shape, "float32", values.tobytes())))
    (tmp_path / "model.safetensors").unlink()
    (tmp_path / "flax_model.msgpack").write_bytes(msgpack.packb(tree))
    torch.testing.assert_close(load_language_model(spec, torch.float32).state_dict(), original.state_dict())
