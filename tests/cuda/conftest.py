import os

import pytest
from lm.conftest import saved  # noqa: F401

os.environ.setdefault(
    "PYTORCH_NVML_BASED_CUDA_CHECK", "1"
)  # So that asking leaves forks able to use the GPU.


@pytest.fixture(scope="session", autouse=True)
def needs_a_gpu():
    import torch

    if not torch.cuda.is_available():
        pytest.skip("needs a GPU, and to be run alone: pytest tests/cuda")
