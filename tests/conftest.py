import os

import pytest
from hypothesis import settings
from lab import Lab

os.environ.setdefault("OMP_NUM_THREADS", "1")  # Tests run side by side.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path / "a study")
