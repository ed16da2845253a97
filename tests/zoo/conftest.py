from functools import partial

import pytest
from lm import tiny


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """The folder of a tiny model, by kind."""
    return partial(tiny.saved, tmp_path_factory.mktemp("models"))
