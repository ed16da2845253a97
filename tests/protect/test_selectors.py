"""Each selector against its definition, computed the slow way on the unwrapped model."""

import numpy as np
import pytest
import torch
from lm import tiny

from nullarm import protect
from nullarm.lm import Compute, Encoding, encode, load
from nullarm.protect import selectors
from nullarm.protect.curvature import couplings, curvature
from nullarm.protect.layout import blocks, matrix
from nullarm.protect.ledger import ledger
from nullarm.protect.options import Scoring
from nullarm.protect.reference import slow_ledger
from nullarm.protect.scoring import look_ahead

N = 40  # Neurons in each of the two layers.

# For each layout: the weights that make up neuron i, written out by hand.
NEURON = {
    "llama": lambda i: {"gate_proj": np.s_[i], "up_proj": np.s_[i], "down_proj": np.s_[:, i]},
    "gpt_neox": lambda i: {"dense_h_to_4h": np.s_[i], "dense_4h_to_h": np.s_[:, i]},
    "gpt2": lambda i: {"c_fc": np.s_[:, i], "c_proj": np.s_[i]},
    "phi3": lambda i: {"gate_up_proj": np.s_[i::N], "down_proj": np.s_[:, i]},
    "gpt_bigcode": lambda i: {"c_fc": np.s_[i], "c_proj": np.s_[:, i]},
}


@pytest.fixture(params=NEURON)
def case(request, saved):
    lm = load(saved(request.param), Compute(precision="fp32"))
    return request.param, lm, blocks(lm.model), encode(lm, tiny.sums(3), Encoding())


def flat(scores):
    return torch.tensor(np.concatenate(list(scores.values.values())))


def neurons(kind, mlps):
    return [
        {f"{block.name}.{child}.weight": where for child, where in NEURON[kind](i).items()}
        for block in mlps
        for i in range(N)
    ]


def exact_gauss_newton(kind, mlps, change, examples):
    """S = JᵀHJ in float64, with each column of J from really moving one neuron's weights."""
    model = tiny.model(kind).double()
    model.set_attn_implementation("eager")
    width = max(len(row.tokens) for row in examples)
    ids = torch.tensor([[*row.tokens, *[0] * (width - len(row.tokens))] for row in examples])

    @torch.no_grad()
    def logits(neuron, size):
        moved = {name: model.get_parameter(name).clone() for name in neuron}
        for name, where in neuron.items():
            moved[name][where] += size * change[name][where]
        return torch.func.functional_call(model, moved, ids).logits[:, :-1][ids[:, 1:] != 0].double()

    J = torch.stack([(logits(n, 0.01) - logits(n, -0.01)) / 0.02 for n in neurons(kind, mlps)])
    p = logits({}, 0).softmax(-1)
    means = (J * p).sum(-1)
    return ((J * p).flatten(1) @ J.flatten(1).T - means @ means.T) / len(p)


def test_the_sketch_matches_exact_gauss_newton(case):
    kind, lm, mlps, examples = case
    change = look_ahead(lm, mlps, encode(lm, tiny.words(8), Encoding()), Scoring(steps=2, lr=0.03))
    named = {f"{name}.weight": change[layer] for name, layer in lm.model.named_modules() if layer in change}
    S = exact_gauss_newton(kind, mlps, named, examples)
    assert (couplings(lm, mlps, change, examples, torch.eye(2 * N)) - S).norm() < 2e-3 * S.norm()
    if kind == "llama":
        sketched = flat(curvature(lm, mlps, change, examples, seed=0, draws=[512]))
        exact = S.clone().fill_diagonal_(0).norm(dim=1)
        assert (sketched - exact).norm() < 0.06 * exact.norm() < (S.norm(dim=1) - exact).norm()


def test_the_sketch_doubles_until_it_settles_and_keeps_its_margins(saved, caplog):
    def about(draws):
        options = {"steps": 1, "draws": draws, "precision": "fp32"}
        return protect.score(saved(), "curvature", tiny.sums(2), tiny.words(8), **options).about

    rough, fine = about(2), about(96)
    assert (rough["converged"], [margin["draws"] for margin in rough["margins"]]) == (False, [4, 8])
    assert "had not settled" in caplog.text
    assert (fine["converged"], fine["draws"]) == (True, 192)
    assert fine["margins"][0]["spearman"] >= 0.9


def test_fisher(case):
    kind, lm, mlps, examples = case
    model, expected = tiny.model(kind), torch.zeros(2 * N, dtype=torch.float64)
    for row in examples:
        model.zero_grad()
        model(torch.tensor([row.tokens]), labels=torch.tensor([row.tokens])).loss.backward()
        for i, neuron in enumerate(neurons(kind, mlps)):
            expected[i] += sum(
                model.get_parameter(name).grad[at].square().sum() for name, at in neuron.items()
            )
    torch.testing.assert_close(flat(selectors.fisher(lm, mlps, examples)), expected / 3, rtol=1e-3, atol=0)


@pytest.mark.parametrize("form", ["activations", "slopes"])
def test_the_ledger_matches_brute_force(case, form):
    _, lm, mlps, examples = case
    scores = ledger(lm, mlps, examples, form, reservoir=10_000, seed=0)
    for block in mlps:
        expected = slow_ledger(lm, block, examples, form, range(N))
        np.testing.assert_allclose(scores.values[block.name], expected, rtol=1e-4)
    assert not np.allclose(
        flat(ledger(lm, mlps, examples, form, reservoir=16, seed=0)), flat(scores), rtol=0.01
    )


def test_crowding_finds_a_planted_pair(case):
    _, _, mlps, _ = case
    down = matrix(mlps[1].down).data
    down[:, 7] = -3 * down[:, 30]
    scores = selectors.crowding(mlps)
    assert scores.values[mlps[1].name][[7, 30]] == pytest.approx(1)
    assert np.flatnonzero(scores.mask(0.05)[mlps[1].name]).tolist() == [7, 30]


def test_footprint_and_join(saved):
    lm, model, seen = load(saved(), Compute(precision="fp32", pass_tokens=64)), tiny.model(), []
    keep, other = (encode(lm, texts, Encoding()) for texts in (tiny.sums(9), tiny.words(9)))
    model.model.layers[1].mlp.down_proj.register_forward_pre_hook(lambda _, x: seen.append(x[0][0, 5:].abs()))
    for row in keep + other:
        model(torch.tensor([row.tokens]))
    threshold = torch.cat(seen).quantile(0.99)
    expected = (torch.cat(seen[:9]) > threshold).double().mean(0)
    found = flat(selectors.footprint(lm, blocks(lm.model), keep, keep + other))[N:]
    assert (found - expected).abs().sum() < 0.05 * expected.sum()  # Equal but for ties at the threshold.
    first, second = (protect.Scores({"mlp": np.array(x)}) for x in ([0.1, 9, 0.2], [5.0, 6, 7]))
    assert selectors.join(first, second).values["mlp"].tolist() == [1, 6, 6]


def test_looking_ahead_takes_the_runs_first_steps_and_leaves_no_trace(saved):
    lm = load(saved(), Compute(precision="fp32"))
    mlps, data = blocks(lm.model), encode(lm, tiny.words(40), Encoding())
    change = look_ahead(lm, mlps, data, Scoring(steps=40, lr=0.01, warmup=0.1), steps=1)
    assert change[mlps[0].down].abs().max() == pytest.approx(0.01 / 4, rel=0.01)
    torch.testing.assert_close(lm.model.state_dict(), tiny.model().state_dict(), atol=0, rtol=0)
