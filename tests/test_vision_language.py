"""Vision-language captioners, on tiny random networks of the real architectures."""

import pytest
import torch
from support import TINY_FAST, phantom, run
from tiny_networks import tiny_vision_language

import radgloss
from radgloss.networks.captioners.vision_language import VisionLanguage
from radgloss.networks.specs import VisionLanguageSpec

PICTURES, _, CAPTIONS = zip(*map(phantom, range(200, 204)), strict=True)
CPU = torch.device("cpu")


@pytest.mark.parametrize(("kind", "four_bit"), [("idefics3", True), ("qwen2-vl", False), ("blip", False)])
def test_each_architecture_learns_to_write_what_it_is_shown(kind, four_bit, tmp_path):
    spec = VisionLanguageSpec(name=tiny_vision_language(kind, tmp_path), four_bit=four_bit)
    network, prompts, captions = (
        VisionLanguage(spec, CPU, torch.float32),
        ["CT", "a <image></s> MRI"],
        ["Axial", "knee."],
    )
    assert any("4bit" in type(layer).__name__ for layer in network.modules()) == four_bit
    assert not [name for name in network.adapters() if "lora" not in name or "vis" in name]
    batch = network.with_captions(network.prompts(PICTURES[:2], prompts), captions)
    optimiser = torch.optim.Adam(network.adapters().values(), 5e-3)
    for _ in range(80):
        optimiser.zero_grad()
        network(batch).backward()
        optimiser.step()
    network.merge_adapters()
    written = [network.write(network.prompts([PICTURES[at]], [prompts[at]]))[0] for at in range(2)]
    assert [(text.strip(), was_cut) for text, was_cut in written] == [(caption, False) for caption in captions]
    if network.is_chat:
        assert network.write(network.prompts(PICTURES[:2], prompts)) == written


def test_the_preset_writes_from_the_predicted_concepts_and_attributes(corpus, tmp_path, monkeypatch):
    name, schedule = tiny_vision_language("idefics3", tmp_path / "base"), {"epochs": 8, "learning_rate": 0.01}
    changes = {"captioner.vision_language.name": name, "may_borrow_domain_check": False}
    changes = TINY_FAST | changes | {"captioner.schedule": schedule | {"accumulate": 1, "precision": "float32"}}
    model, asked, prompts = radgloss.train(corpus, tmp_path / "model", "vlm", changes), [], VisionLanguage.prompts
    monkeypatch.setattr(VisionLanguage, "prompts", lambda *given: asked.extend(given[2]) or prompts(*given))
    described = list(model.describe(PICTURES, captions="free", force=True, candidates=3))
    assert [each.caption[:8] for each in described] == [caption[:8] for caption in CAPTIONS]
    assert all(each.candidates[0] == each.caption and len(each.candidates) > 1 for each in described)
    assert any("region: knee" in text and "Concepts: " in text for text in asked)
    assert not list((tmp_path / "model/captioner").glob("model*"))

    result = run(
        "train", corpus, "--preset=vd-biobart", f"--set=captioner.language.name={name}", "--out", tmp_path / "b"
    )
    assert "--preset vlm" in result.err
