import pytest

from support.language_models import saved_model
from tilewright.accel.cache import Cache


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    return lambda kind: root / kind if (root / kind).exists() else saved_model(kind, root / kind)


@pytest.fixture(autouse=True)
def weights_cache(monkeypatch, tmp_path_factory):
    """Quantised weights stay out of the user's cache. RTL builds still go there."""
    folder, named = tmp_path_factory.getbasetemp() / "weights", Cache.named
    own = lambda name, size: Cache(folder, size) if name == "weights" else named(name, size)  # noqa: E731
    monkeypatch.setattr(Cache, "named", own)
    return folder
