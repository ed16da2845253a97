import pytest
from executor import small


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    return small.base(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="session")
def compiled(base, tmp_path_factory):
    return small.compiled(base, tmp_path_factory.mktemp("compiled"))


@pytest.fixture(scope="session")
def trained(compiled, tmp_path_factory):
    """The folder of our design, really trained on the tiny base."""
    return small.trained(compiled, tmp_path_factory.mktemp("trained"))
