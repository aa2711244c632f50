"""Using and training a local model opens no connection, and leaves nothing in the home folder."""

from support import REAL_CT, TINY_FAST
from tiny_networks import tiny_language_model, tiny_vision_language


def test_the_recorder_sees_an_attempt(watched):
    script = "import contextlib, socket\nwith contextlib.suppress(OSError): socket.create_connection(('localhost', 9))"
    assert watched(script) == (["localhost"], [])


def test_using_a_local_model_stays_on_the_machine(watched, trained):
    script = f"""
import radgloss, radgloss.web.server
for model in (radgloss.load(), radgloss.load({str(trained.folder.path)!r})):
    assert next(model.describe({str(REAL_CT)!r}, force=True)).caption
    radgloss.heat_map(model, {str(REAL_CT)!r}, force=True)
    assert radgloss.Index.build({str(REAL_CT)!r}, "index", model, overwrite=True).search("CT")
radgloss.heat_map(model, {str(REAL_CT)!r}, method="gradcam", force=True)
radgloss.link("CT")
"""
    assert watched(script) == ([], [])


def test_training_and_quantising_stay_on_the_machine(watched, corpus):
    changes = TINY_FAST | {"int8": True, "schedule.epochs": 1}
    assert watched(
        f"import radgloss; radgloss.train({str(corpus)!r}, 'model', changes={changes}, only='concepts')"
    ) == ([], [])


_PINNED = """
import os, types
os.environ["HF_HUB_CACHE"] = "hub"
import radgloss, torch
from radgloss.captions.torch_language import _language_model
from radgloss.networks.captioners.vision_language import VisionLanguage
from radgloss.networks.specs import LanguageSpec, VisionLanguageSpec
where = torch.device("cpu"), torch.float32
VisionLanguage(VisionLanguageSpec(name="owner/sees", revision="a" * 40), *where)
_language_model(types.SimpleNamespace(has=[].count), LanguageSpec(name="owner/writes", revision="a" * 40), *where)
"""


def test_a_frozen_model_in_the_hub_s_cache_is_loaded_without_the_hub(watched, tmp_path):
    tiny_vision_language("idefics3", tmp_path / "hub/models--owner--sees/snapshots" / ("a" * 40))
    tiny_language_model("gpt2", tmp_path / "hub/models--owner--writes/snapshots" / ("a" * 40))
    assert watched(_PINNED)[0] == []
