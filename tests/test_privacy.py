"""Using and training a local model opens no connection, and leaves nothing in the home folder."""

from support import REAL_CT, TINY_FAST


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
