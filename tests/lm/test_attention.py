"""Each way to attend over a forest, against the formula."""

import numpy as np
import pytest
import torch
from lm.formulas import attention_errors
from torch.nn.attention import SDPBackend, sdpa_kernel

from nullarm.lm import attention
from nullarm.lm.forest import Forest


@pytest.mark.parametrize("branching", [False, True])
@pytest.mark.parametrize("deepest", [1024, 0], ids=["products", "paths"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.015)])
def test_values_and_gradients_are_the_formulas(branching, deepest, dtype, tolerance, monkeypatch):
    monkeypatch.setattr(attention, "_DEEPEST", deepest)
    assert max(attention_errors("cpu", dtype, branching)) < tolerance


def test_the_math_kernel_is_twice_differentiable():
    inputs = [torch.randn(5, 2, 4, requires_grad=True) for _ in range(3)]
    forest = Forest([np.array([0, 1, 2]), np.array([0, 3, 4])], torch.device("cpu"))

    def slope(query):
        with sdpa_kernel(SDPBackend.MATH):
            mixed = attention.attend(query, *inputs[1:], forest, 0.5)
        return torch.autograd.grad(mixed.square().sum(), query, create_graph=True)[0]

    along = torch.randn(5, 2, 4)
    (curved,) = torch.autograd.grad(slope(inputs[0]), inputs[0], along)
    difference = (slope(inputs[0] + 1e-3 * along) - slope(inputs[0] - 1e-3 * along)) / 2e-3
    torch.testing.assert_close(curved, difference, atol=0.01, rtol=0.01)
