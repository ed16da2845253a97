from functools import partial

import pytest


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """The folder of a tiny model, by kind."""
    from lm import tiny

    return partial(tiny.saved, tmp_path_factory.mktemp("models"))
