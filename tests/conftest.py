import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings
from lab import Lab

os.environ.setdefault("OMP_NUM_THREADS", "1")  # Tests run side by side.
# A shell starts a background job with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


def pytest_configure(config):
    """Only `pytest tests/cuda` sees a GPU. Other tests compare with tensors on the CPU, often bit for bit."""
    if not all("cuda" in Path(word.partition("::")[0]).parts[-2:] for word in config.args):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path / "a study")
