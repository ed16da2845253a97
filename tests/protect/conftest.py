import pytest
from lm.conftest import saved  # noqa: F401


@pytest.fixture(scope="session")
def knows_sums(saved, tmp_path_factory):  # noqa: F811
    """A tiny Llama that has learnt one task, and so has something to forget."""
    from lm import tiny

    from nullarm import protect

    out = tmp_path_factory.mktemp("sums")
    options = {"method": "none", "layers": "linear", "steps": 120, "lr": 1e-2, "precision": "fp32"}
    protect.train(saved(), tiny.sums(400), out, **options)
    return out
