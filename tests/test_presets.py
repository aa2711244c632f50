"""Every preset is trained, exported, reloaded, run and explained, on a tiny network of its own architecture.

Those with a language model are in test_language.py and test_vision_language.py, and `best` in test_folds.py.
"""

import json

import numpy as np
import open_clip
import pytest
import torch
from safetensors.torch import save_file
from support import TINY_VIT, phantom, run
from tiny_networks import tiny_siglip, tiny_transformers_vit

import radgloss
from radgloss.curation.teaching import teach
from radgloss.engines.pytorch import TorchEngine
from radgloss.errors import UsageError
from radgloss.inference.model import Model
from radgloss.training.presets import parse_changes, preset_names, resolve_preset

PICTURES = [phantom(number)[0] for number in range(200, 204)]
TESTED_ELSEWHERE = ("vd-", "vlm", "best", "dinov2-base", "convnext")


def tiny_open_clip(folder):
    """As in BiomedCLIP, the image side is a timm transformer with a linear projection."""
    vision = {"timm_model_name": "test_vit", "timm_pool": "", "timm_proj": "linear", "image_size": 160}
    config = {"embed_dim": 16, "vision_cfg": vision, "text_cfg": {"width": 16, "heads": 1, "layers": 1}}
    folder.mkdir()
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    return {"name": f"open_clip/local-dir:{folder}", "size": 160}


def tiny_encoder(name, folder):
    random = {"pretrained": False, "size": 64}
    if "densenet" in name:
        return random | {"options": {"block_config": [1, 1], "growth_rate": 8}}
    if "efficientnet" in name:
        return random | {"name": "timm/test_efficientnet"}
    if "swin" in name:
        return random | {"options": {"depths": [2, 1], "num_heads": [1, 2], "embed_dim": 16, "window_size": 4}}
    if "siglip" in name:
        return {"name": tiny_siglip(folder), "size": 32}
    if name.startswith("open_clip/"):
        return tiny_open_clip(folder)
    return TINY_VIT if name.startswith("timm/") else tiny_transformers_vit(folder)


@pytest.mark.parametrize("name", [name for name in preset_names() if not name.startswith(TESTED_ELSEWHERE)])
def test_preset(name, corpus, tmp_path):
    torch.manual_seed(0)
    preset = resolve_preset(name)
    changes = {"encoder": tiny_encoder(preset.encoder.name, tmp_path / "encoder"), "schedule.epochs": 2}
    if preset.tuning and preset.tuning.teacher:
        changes |= {"tuning.teacher": TINY_VIT}
    if preset.tuning:
        changes |= {"tuning.schedule": {"epochs": 3, "batch_size": 8}}
    if preset.captioner:
        changes |= {"captioner.decoder": {"width": 16, "word_width": 8}, "captioner.schedule.epochs": 1}
    radgloss.train(corpus, tmp_path / "trained", name, changes)
    if (tmp_path / "encoder").exists():
        (tmp_path / "encoder").rename(tmp_path / "gone")
    model = radgloss.load((tmp_path / "trained").rename(tmp_path / "moved"))

    curve = next(iter(json.loads((tmp_path / "moved/training.json").read_text())["curves"].values()))
    assert curve[-1]["train-loss"] < curve[0]["train-loss"]
    described = list(model.describe(PICTURES, force=True))
    assert all(bool(each.caption) == bool(preset.captioner or preset.attributes) for each in described)
    if preset.torch_weights:
        in_torch = Model(model.folder, TorchEngine(model.folder, "cpu")).describe(PICTURES, force=True)
        least = 0.9 if preset.int8 else 0.98
        assert all(ours.embedding @ theirs.embedding > least for ours, theirs in zip(described, in_torch, strict=True))
    for method in ("cam", "gradcam") if preset.torch_weights else ("cam",):
        values = radgloss.heat_map(model, PICTURES[3], model.cuis[0], method, force=True).values
        assert values.shape == (64, 64) and np.ptp(values) > 0
    if name in ("biomedclip", "siglip2"):
        (tmp_path / "gone").rename(tmp_path / "encoder")  # its text side is not copied into the model
        teach(model, "C0000002", "pneumothorax", [], tmp_path / "taught")
        assert radgloss.heat_map(radgloss.load(tmp_path / "taught"), PICTURES[0], "pneumothorax", force=True).score < 1


def test_flags_override_a_file_which_overrides_the_preset(tmp_path):
    (tmp_path / "mine.toml").write_text("rule = 'per-concept'\n[encoder]\nsize = 100\n[loss]\nkind = 'asymmetric'\n")
    preset = resolve_preset("efficientnet-b3", parse_changes(tmp_path / "mine.toml", ["encoder.size=160"]))
    assert (preset.rule, preset.encoder.size, preset.encoder.pooling) == ("per-concept", 160, "gem")
    assert (preset.loss.kind, preset.loss.smoothing) == ("asymmetric", 0.1)


def leaves(table, above=""):
    for key, value in table.items():
        yield from leaves(value, f"{above}{key}.") if isinstance(value, dict) else [(above + key, value)]


@pytest.mark.parametrize("name", preset_names())
def test_setting_one_field_changes_no_other(name):
    settled = resolve_preset(name, {"tuning.blocks": 4, "captioner.neighbours": 2})
    fields = dict(leaves(settled.model_dump()))
    for key in (key for key in fields if key.endswith(("epochs", "batch_size", "dropout", "beams"))):
        changed = resolve_preset(name, {"tuning.blocks": 4, "captioner.neighbours": 2, key: fields[key]})
        assert changed == settled, key
    assert resolve_preset("biomedclip", {"tuning.schedule.epochs": 6}).tuning.schedule.pretrained_learning_rate == 1e-4


@pytest.mark.parametrize(
    ("change", "cause"), [("encoder.sise=1", "encoder.sise: unknown key"), ("encoder=3", "encoder"), ("rule=x", "rule")]
)
def test_a_wrong_field_is_an_error(change, cause):
    with pytest.raises(UsageError, match=cause):
        resolve_preset("fast", parse_changes(None, [change]))


def test_the_command_lists_them_all():
    listing = run("presets").out
    assert all(name in listing for name in preset_names())
    assert json.loads(run("presets", "kclipmed-swin").out)["head"]["k"] == 32
