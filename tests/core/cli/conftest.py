import pytest

import opreg


@pytest.fixture(autouse=True)
def apart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with opreg.registry_scope():
        yield
