import pytest

import opreg


@pytest.fixture(autouse=True)
def scope():
    with opreg.registry_scope():
        yield
