import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from support import TINY_FAST, write_corpus

import radgloss

pytest_plugins = ["recorder"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("fuzz", settings.get_profile("seeded"), derandomize=False, max_examples=3000)
settings.load_profile(os.environ.get("RADGLOSS_TEST_PROFILE", "seeded"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["RADGLOSS_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def private_corrections(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("RADGLOSS_CORRECTIONS", str(tmp_path_factory.mktemp("corrections")))


@pytest.fixture(scope="session")
def data():
    if not (folder := os.environ.get("RADGLOSS_TEST_DATA")):
        pytest.skip("RADGLOSS_TEST_DATA does not name the folder that holds roco-mini and rocov2-labels")
    return Path(folder)


@pytest.fixture(scope="session")
def starter():
    return radgloss.load()


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="session")
def trained(corpus, tmp_path_factory):
    """The default preset, on a tiny network."""
    return radgloss.train(corpus, tmp_path_factory.mktemp("models") / "fast", changes=TINY_FAST)
