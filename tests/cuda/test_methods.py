"""What the GPU computes, held to the CPU in fp32."""

import numpy as np
import pytest
import torch
from lm import tiny
from lm.formulas import attention_errors, error, head_errors
from safetensors.torch import load_file
from zoo import made

from nullarm import protect, zoo
from nullarm.lm import Compute, Encoding, backward_nll, encode, head, load
from nullarm.protect.keep import prompts
from nullarm.protect.layout import trained_layers

GPU = "cuda"
DEVICES = (GPU, "cpu")
KINDS = [*tiny.LAYOUTS, "gemma2"]  # The last cannot be packed.
TOLERANCES = [("fp32", 1e-4), ("mixed", 0.05), ("bf16", 0.05)]
FAST = {"steps": 6, "lr": 1e-3, "precision": "fp32", "keep_tokens": 512}


def flat(path):
    return torch.cat([tensor.flatten() for _, tensor in sorted(load_file(path).items())])


@pytest.mark.parametrize("branching", [False, True])
@pytest.mark.parametrize("width", [16, 64, 12])  # No fused kernel takes the last.
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.015)])
def test_attention(branching, width, dtype, tolerance):
    assert max(attention_errors(GPU, dtype, branching, width)) < tolerance


@pytest.mark.parametrize("spread", [1, 10])
def test_the_head(spread, monkeypatch):
    monkeypatch.setitem(head.TILE_LOGITS, GPU, 1)
    assert max(head_errors(GPU, torch.float32, spread)) < 1e-5
    assert max(head_errors(GPU, torch.bfloat16, spread)) < 0.01 * spread


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("precision", "tolerance"), TOLERANCES)
def test_loss_and_gradient(saved, kind, precision, tolerance):
    results = []
    for compute in (Compute(device=GPU, precision=precision), Compute(device="cpu", precision="fp32")):
        lm = load(saved(kind), compute)
        assert (lm.packed, bool(lm.stack)) == (kind != "gemma2", kind == "llama")
        weights = [layer.weight for layer in trained_layers(lm.model, "linear").values()]
        lm.train_only(weights)
        loss = backward_nll(lm, encode(lm, [*tiny.sums(5), " ".join(tiny.words(12))], Encoding()))
        results.append((loss, torch.cat([weight.grad.flatten() for weight in weights])))
    assert max(map(error, *results)) < tolerance


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        *((kind, "shield") for kind in KINDS),
        *(("llama", m) for m in ("ewc", "replay", "lora", "fisher", "rollback")),
    ],
)
def test_protected_training(saved, tmp_path, kind, method):
    start = flat(saved(kind) / "model.safetensors")
    for number, device in enumerate(DEVICES):
        out = tmp_path / str(number)
        protect.train(
            saved(kind), tiny.words(48), out, prompts(False)[:32], method=method, device=device, **FAST
        )
    assert error(*(flat(tmp_path / n / "model.safetensors") - start for n in "01")) < 0.01
    sets = {"keep": tiny.sums(8, 1)}
    ours, exact = (protect.evaluate(tmp_path / "0", sets, device=device)["keep"] for device in DEVICES)
    assert (ours.after, ours.kl) == pytest.approx((exact.after, exact.kl), abs=1e-5)


@pytest.mark.parametrize("selector", ["crowding", "footprint", "ledger", "lookahead", "curvature"])
def test_scores(saved, selector):
    ours, exact = (
        np.concatenate(
            list(
                protect.score(
                    saved(), selector, keep=tiny.sums(64), data=tiny.words(48), device=device, **FAST
                ).values.values()
            )
        )
        for device in DEVICES
    )
    assert np.linalg.norm(ours - exact) < 0.01 * np.linalg.norm(exact)


def test_every_default_learns_from_a_bf16_model_that_writes_its_own_keep_set(saved, tmp_path):
    trained = protect.train(saved("llama", torch.bfloat16), tiny.words(160), tmp_path, "self", device=GPU)
    assert trained.precision == "bf16"
    assert trained.losses[-1] < trained.losses[0] - 0.3


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("mixed", 0.2), ("bf16", 0.2)])
def test_zoo_training(saved, tmp_path, kind, precision, tolerance):
    """Adam's first steps are about the gradient's sign, so a small entry's error counts in full."""
    path = made.write(tmp_path / "a.jsonl", [row | {"chosen": row["chosen"] * 9} for row in made.pairs(12)])
    options = {"rank": 4, "lr": 1e-3, "batch_size": 4, "pass_tokens": 200}
    (ours,) = zoo.train(path, saved(kind), tmp_path / "0", device=GPU, precision=precision, **options)
    (exact,) = zoo.train(path, saved(kind), tmp_path / "1", device="cpu", precision="fp32", **options)
    assert (ours.receipt.init, ours.receipt.recipe.base) == (exact.receipt.init, exact.receipt.recipe.base)
    assert ours.receipt.losses == pytest.approx(exact.receipt.losses, rel=tolerance / 10)
    (own, cross), (_, other) = zoo.gram([ours.folder, exact.folder]).gram
    assert own + other - 2 * cross < tolerance**2 * other
