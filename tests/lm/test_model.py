"""The fast paths against the model's own forward pass."""

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from lm import tiny
from lm.formulas import head_errors

from nullarm.errors import InputError
from nullarm.lm import IGNORED, Compute, Example, backward_nll, head, load, save
from nullarm.lm.packing import balance, split

EXACT = Compute(precision="fp32")


def rows(*lengths):
    generator = torch.Generator().manual_seed(1)
    drawn = [torch.randint(3, 259, (length,), generator=generator).tolist() for length in lengths]
    return [Example(row, [IGNORED] * (len(row) // 3) + row[len(row) // 3 :]) for row in drawn]


def own_loss(model, examples):
    total = sum(
        model(torch.tensor([row.tokens]), labels=torch.tensor([row.labels])).loss * row.supervised
        for row in examples
    )
    return total / sum(row.supervised for row in examples)


def losses_and_gradients(folder, compute, examples):
    lm, plain = load(folder, compute), transformers.AutoModelForCausalLM.from_pretrained(folder)
    names = [name for name, p in plain.base_model.named_parameters() if p.ndim == 2 and name.count(".") > 2]
    lm.train_only(map(lm.model.base_model.get_parameter, names))
    ours, theirs = backward_nll(lm, examples), own_loss(plain, examples)
    theirs.backward()
    gradients = (
        torch.cat([model.base_model.get_parameter(name).grad.flatten() for name in names])
        for model in (lm.model, plain)
    )
    return lm, ours.item(), theirs.item(), *gradients


@pytest.mark.parametrize("kind", [*tiny.LAYOUTS, "gpt_bigcode"])
def test_packed_rows_give_the_models_own_loss_and_gradient(saved, kind, monkeypatch):
    monkeypatch.setitem(head.TILE_LOGITS, "cpu", 1)  # Several tiles of the head, and several passes.
    compute = Compute(precision="fp32", pass_tokens=350)
    lm, ours, theirs, our_gradient, their_gradient = losses_and_gradients(
        saved(kind), compute, rows(2, 300, 17, 60)
    )
    assert lm.packed
    assert ours == pytest.approx(theirs, abs=1e-5)
    torch.testing.assert_close(our_gradient, their_gradient, atol=1e-6, rtol=1e-3)


@pytest.mark.parametrize("precision", ["bf16", "mixed"])
def test_lower_precisions_stay_close(saved, precision):
    compute = Compute(precision=precision)
    _, ours, theirs, our_gradient, their_gradient = losses_and_gradients(saved(), compute, rows(300, 17))
    assert ours == pytest.approx(theirs, abs=0.01)
    assert 0 < (our_gradient - their_gradient).norm() < 0.04 * their_gradient.norm()


@pytest.mark.parametrize("kind", ["gemma2", "mistral", "bloom"])
def test_a_model_that_packing_would_change_runs_unpacked(saved, kind):
    lm, ours, theirs, *_ = losses_and_gradients(saved(kind), EXACT, rows(30, 17))
    assert not lm.packed
    assert ours == pytest.approx(theirs, abs=1e-5)


def test_a_model_that_cannot_attend_in_bf16_gets_the_nearest_precision(saved):
    assert load(saved("gemma2"), Compute(precision="bf16")).precision == "mixed"


def test_attention_that_bf16_would_ruin_is_kept_in_fp32(tmp_path):
    model = tiny.model("gpt_neox")
    for layer in model.gpt_neox.layers:  # A large offset of the keys, which softmax ignores, as in pythia.
        layer.attention.query_key_value.bias.data.view(4, 3, 8)[:, 1, 2:] = 500
        layer.attention.query_key_value.weight.data *= 3
    model.save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    assert load(tmp_path).precision in ("mixed", "fp32")


@pytest.mark.parametrize("spread", [1, 10])
def test_the_head_is_the_formula_across_tiles(spread, monkeypatch):
    monkeypatch.setitem(head.TILE_LOGITS, "cpu", 1)
    assert max(head_errors("cpu", torch.float32, spread)) < 1e-5
    assert max(head_errors("cpu", torch.bfloat16, spread)) < 0.01 * spread


def test_the_head_survives_a_large_common_offset_and_an_unlikely_target():
    torch.manual_seed(0)
    weight, hidden, targets = torch.randn(50, 16) + 300, torch.randn(20, 16), torch.arange(20)
    expected = (hidden.double() @ weight.double().T).log_softmax(1)[range(20), targets].float()
    found = head.Head(weight, None, torch.bfloat16).log_probs(hidden, targets)
    torch.testing.assert_close(found, expected, atol=0.15, rtol=0)
    far = head.Head(torch.tensor([[0.0], [500.0]]), None, torch.float32)
    assert far.log_probs(torch.ones(1, 1), torch.tensor([0])).item() == -500


@pytest.mark.parametrize("kind", ["llama", "gpt_neox"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_saving_loses_neither_frozen_weights_nor_a_small_update(saved, tmp_path, kind, dtype):
    lm = load(saved(kind, dtype))
    name, weight = [pair for pair in lm.model.named_parameters() if "mlp" in pair[0] and pair[1].ndim == 2][
        -1
    ]
    lm.train_only([weight])
    weight.data += 1e-6
    save(lm, tmp_path)
    expected = {**tiny.model(kind).to(dtype).float().state_dict(), name: weight.data}
    found = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).state_dict()
    torch.testing.assert_close(dict(found), expected, atol=0, rtol=0)


def test_unusable_models_are_refused(saved, tmp_path):
    tiny.model().save_pretrained(tmp_path / "untokenised")
    transformers.T5Config().save_pretrained(tmp_path / "t5")
    tiny.model("gpt_neox").gpt_neox.save_pretrained(tmp_path / "headless")
    tiny.tokenizer().save_pretrained(tmp_path / "headless")
    cases = {"absent": "Cannot load", "untokenised": "tokenizer", "t5": "decoder-only", "headless": "lacks"}
    for name, message in cases.items():
        with pytest.raises(InputError, match=message):
            load(tmp_path / name)
    for device, message in {"tpu": "not a supported device", "cuda:99": "torch sees"}.items():
        with pytest.raises(InputError, match=message):
            load(saved(), Compute(device=device))


@given(st.lists(st.integers(1, 30)), st.integers(1, 40))
def test_splitting_keeps_every_row_in_order_and_within_the_limit(lengths, limit):
    examples = [Example([number] * length, []) for number, length in enumerate(lengths)]
    groups = list(split(examples, limit))
    assert [row for group in groups for row in group] == examples
    even = balance(examples, limit)
    assert sorted((row for group in even for row in group), key=lambda row: row.tokens) == examples
    assert all(len(group) == 1 or sum(len(row.tokens) for row in group) <= limit for group in groups)
