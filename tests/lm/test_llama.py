"""The layers differentiated by hand, against the model's own."""

import pytest
import torch
from lm import tiny
from lm.formulas import error
from transformers import AutoConfig, AutoModelForCausalLM

from nullarm.lm import Example, LanguageModel, backward_nll, llama

ROWS = [Example(row, row) for row in (list(range(3, 90)), [9, 8, 7])]


def loaded(kind):
    torch.manual_seed(0)
    sizes = tiny.LAYOUTS["llama"] | {"vocab_size": 259, "initializer_range": 0.1, "attention_bias": True}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **sizes, mlp_bias=True))
    for name, parameter in model.named_parameters():
        if "norm" in name or "bias" in name:  # These start as ones and zeros, which would hide a slip.
            parameter.data += 0.3 * torch.randn_like(parameter)
    lm = LanguageModel(model, tiny.tokenizer())
    lm.accelerate("fp32")
    return lm


@pytest.mark.parametrize("kind", llama.MODELS)
@pytest.mark.parametrize("ending", ["proj.weight", "1.mlp.up_proj.weight", "o_proj.weight", "norm.weight"])
def test_any_trained_weights_get_the_models_own_gradient(kind, ending):
    lm = loaded(kind)
    weights = [parameter for name, parameter in lm.named_parameters() if name.endswith(ending)]
    lm.train_only(weights)
    assert lm.stack.is_current() == ("proj" in ending)
    results = []
    for stack in (lm.stack, None):
        lm.stack = stack
        lm.zero_grad()
        results.append((backward_nll(lm, ROWS), torch.cat([weight.grad.flatten() for weight in weights])))
    assert max(map(error, *results)) < 1e-5


def test_a_hooked_or_wrapped_layer_is_still_called():
    lm = loaded("llama")
    mlp, (batch,) = lm.model.model.layers[0].mlp, lm.batches(ROWS)
    plain = lm(**batch)
    with mlp.up_proj.register_forward_hook(lambda layer, inputs, output: output.relu()):
        hooked = lm(**batch)
    mlp.up_proj = torch.nn.Sequential(mlp.up_proj, torch.nn.ReLU())
    torch.testing.assert_close(lm(**batch), hooked)
    assert error(hooked, plain) > 1e-3
