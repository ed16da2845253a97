"""`zoo gram` against PEFT's own deltas."""

import json

import numpy as np
import peft
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from lm import tiny
from zoo import made

from nullarm import zoo
from nullarm.errors import InputError, RefusedError
from nullarm.zoo import products

MIXED = [
    {"r": 4, "lora_alpha": 8, "target_modules": "all-linear"},
    {"r": 8, "lora_alpha": 3, "target_modules": "all-linear", "use_rslora": True},
    {"r": 2, "target_modules": ["q_proj", "embed_tokens", "up_proj"]},
    {"r": 3, "target_modules": r".*layers\.1\..*_proj"},
    {
        "r": 4,
        "target_modules": ["q_proj", "v_proj", "up_proj", "embed_tokens"],
        "rank_pattern": {"v_proj": 1, r"^model.layers.0.self_attn.q_proj": 6},
        "alpha_pattern": {r"layers\.1\.mlp\.up_proj": 40, "up_proj": 2},
        "use_rslora": True,
    },
]


def save(folder, config, kind="llama", dtype=torch.float32, **saving):
    """Returns each module's delta as PEFT computes it."""
    base = tiny.model(kind, tie_word_embeddings=False)
    torch.manual_seed(sum(folder.name.encode()))
    model = peft.get_peft_model(base, config)
    for name, parameter in model.named_parameters():
        if "lora_" in name:
            parameter.data = torch.randn_like(parameter).to(dtype)
    model.save_pretrained(folder, **saving)
    layers = model.double().named_modules()
    return {
        n: m.get_delta_weight("default").detach()
        for n, m in layers
        if isinstance(m, peft.tuners.lora.LoraLayer)
    }


def expected(deltas):
    return np.array([[sum(float((a[m] * b[m]).sum()) for m in a.keys() & b) for b in deltas] for a in deltas])


@pytest.mark.filterwarnings("ignore")
def test_mixed_adapters_match_pefts_deltas(tmp_path, monkeypatch):
    storage = [{}, {"dtype": torch.bfloat16}, {"dtype": torch.float16}, {"safe_serialization": False}, {}]
    deltas = [save(tmp_path / f"n{n}", peft.LoraConfig(**c), **storage[n]) for n, c in enumerate(MIXED)]
    zoo.gram([tmp_path / f"n{n}" for n in range(5)], tmp_path / "out" / "g")
    with np.load(tmp_path / "out" / "g") as found:
        assert found["names"].tolist() == ["n0", "n1", "n2", "n3", "n4"]
        np.testing.assert_allclose(found["gram"], expected(deltas), rtol=1e-9)
    monkeypatch.setattr(products, "SMALL_FLOPS", 0)  # As for large zoos, whose products are in float32.
    np.testing.assert_allclose(zoo.gram(tmp_path).gram, expected(deltas), rtol=1e-5)


def test_transposed_layers_match_pefts_deltas(tmp_path):
    config = {"target_modules": ["c_attn", "c_fc"], "fan_in_fan_out": True}
    deltas = [save(tmp_path / f"r{r}", peft.LoraConfig(r=r, **config), "gpt2") for r in (2, 5)]
    np.testing.assert_allclose(zoo.gram(tmp_path).gram, expected(deltas), rtol=1e-9)


@settings(max_examples=20)
@given(
    st.lists(st.sampled_from([1, 3, 300]), min_size=1, max_size=7), st.integers(1, 150), st.integers(1, 300)
)
def test_both_formulas_are_the_dense_one(ranks, outputs, inputs):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(sum(ranks), inputs)), rng.normal(size=(sum(ranks), outputs))
    cuts = np.cumsum(ranks)[:-1]
    flat = np.array([(y.T @ x).ravel() for x, y in zip(np.split(a, cuts), np.split(b, cuts), strict=True)])
    for formula in (products.by_factors, products.by_tiles):
        np.testing.assert_allclose(formula(a, b, ranks), flat @ flat.T, rtol=1e-9, atol=1e-7)


def test_an_update_that_is_a_small_difference_keeps_its_digits():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 500)), rng.normal(size=(2, 400))
    a, b = np.float32(np.vstack([a, a])), np.float32(np.vstack([b + 1e-4 * rng.normal(size=b.shape), -b]))
    exact = np.square(b.astype(float).T @ a.astype(float)).sum()
    assert products.module_gram(a, b, [4])[0, 0] == pytest.approx(exact, rel=1e-6)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("config", "message"),
    [
        (peft.LoraConfig(target_modules=["q_proj"], use_dora=True), "DoRA"),
        (peft.LoraConfig(target_modules=["q_proj"], init_lora_weights="pissa"), "changes the base weights"),
        (peft.LoraConfig(target_modules=["q_proj"], modules_to_save=["lm_head"]), "lm_head.*--lora-only"),
        (peft.LoraConfig(target_modules=["q_proj"], lora_bias=True), r"lora_B\.bias"),
        (peft.IA3Config(target_modules=["q_proj"], feedforward_modules=[]), "IA3"),
        (peft.LoHaConfig(target_modules=["q_proj"]), "LOHA"),
    ],
)
def test_an_update_that_is_not_b_times_a_is_refused(config, message, tmp_path):
    peft.get_peft_model(tiny.model(), config).save_pretrained(tmp_path / "odd")
    with pytest.raises(RefusedError, match=message):
        zoo.gram(tmp_path / "odd")


def factors(seed, width=400, start=None):
    rng = np.random.default_rng(seed)
    a = rng.normal(size=(2, width)) if start is None else start + 0.1 * rng.normal(size=start.shape)
    return {"layer": (a, rng.normal(size=(5, 2)))}


def test_other_base_models_are_refused(tmp_path):
    first = made.adapter(tmp_path / "a", factors(0))
    renamed = made.adapter(tmp_path / "b", factors(1), base_model_name_or_path="org/other")
    cached = made.adapter(
        tmp_path / "c", factors(1), base_model_name_or_path="/x/models--org--base/snapshots/1f"
    )
    with pytest.raises(RefusedError, match=r"`org/base`.*`org/other`.*--same-base"):
        zoo.gram([first, renamed])
    assert (zoo.gram([first, renamed], same_base=True).gram == zoo.gram([first, cached]).gram).all()
    with pytest.raises(RefusedError, match="different base models"):
        zoo.gram([first, made.adapter(tmp_path / "d", factors(1, width=7))], same_base=True)


def test_a_shared_initialisation_shows_without_receipts(tmp_path):
    starts = [factors(seed)["layer"][0] for seed in (100, 101)]
    for n, place in enumerate(["one/a", "one/b", "two/a", "two/b"]):
        made.adapter(tmp_path / place, factors(n, start=starts[n // 2]))
    found = zoo.gram(
        [tmp_path / "one", tmp_path / "two", made.adapter(tmp_path / "two" / "x" / "c", factors(9))]
    )
    assert (found.names, found.groups) == (list("ababc"), [0, 0, 1, 1, 2])
    assert found.zoos == ["one", "one", "two", "two", "two/x"]


def test_damage_is_named_and_other_files_are_kept(tmp_path):
    good, mine = made.adapter(tmp_path / "good", factors(0)), made.write(tmp_path / "mine.npz", ["keep"])
    with pytest.raises(InputError, match="this command did not write it"):
        zoo.gram(good, mine)
    assert mine.read_text() == '"keep"\n'
    zoo.gram(good, tmp_path / "g.npz")
    zoo.gram([good, good], tmp_path / "g.npz")
    assert zoo.Gram.read(tmp_path / "g.npz").names == ["good", "good"]
    with pytest.raises(InputError, match=r"not finite in .*diverged"):
        zoo.gram(
            [
                good,
                made.adapter(tmp_path / "diverged", {"layer": (np.ones((2, 400)), np.full((5, 2), np.nan))}),
            ]
        )
    with pytest.raises(InputError, match="gives it rank 9"):
        zoo.gram(made.adapter(tmp_path / "edited", factors(0), r=9))
    with pytest.raises(InputError, match="does not exist"):
        zoo.gram(tmp_path / "absent")
    weights, config = good / "adapter_model.safetensors", good / "adapter_config.json"
    weights.write_bytes(weights.read_bytes()[:-4])
    with pytest.raises(InputError, match="cannot be read"):
        zoo.gram(good)
    config.write_text(json.dumps({"lora_alpha": "much"}))
    with pytest.raises(InputError, match="`lora_alpha` is 'much'"):
        zoo.gram(good)


def test_a_hub_name_is_read_from_the_hubs_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    commit = "a" * 40
    local = made.adapter(tmp_path / "models--someone--poet" / "snapshots" / commit, factors(0))
    (local.parents[1] / "refs").mkdir()
    (local.parents[1] / "refs" / "main").write_text(commit)
    found = zoo.gram(["someone/poet", local])
    assert found.names == ["poet", commit]
    assert found.cosines()[0, 1] == pytest.approx(1)
    with pytest.raises(InputError, match="`someone/else` is no folder"):
        zoo.gram("someone/else")
