"""`train`, `score` and `evaluate`, from files to a model that plain transformers loads."""

import json
import subprocess
import sys
from dataclasses import asdict

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from lm import tiny
from typer.testing import CliRunner

from nullarm import protect
from nullarm.cli.protect import app
from nullarm.errors import InputError
from nullarm.lm import Checkpoint, Compute, Example, LanguageModel, load
from nullarm.protect.evaluation import compare
from nullarm.protect.keep import prompts, write_own
from nullarm.protect.layout import blocks
from nullarm.protect.options import METHODS, SHIELDS
from nullarm.protect.rates import default_rate
from nullarm.protect.rivals import replayed

KEEP, DATA = tiny.sums(40), tiny.words(200)
HELD_OUT = {"keep": tiny.sums(12, seed=1), "data": tiny.words(12, seed=1)}


def reopen(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


def moved(folder, start):
    """Each neuron's squared change, layer by layer."""
    pairs = zip(blocks(reopen(folder)), blocks(reopen(start)), strict=True)
    squares = [
        new.totals({a: (a.weight - b.weight).square() for a, b in zip(new.layers, old.layers, strict=True)})
        for new, old in pairs
    ]
    return torch.stack(squares).detach().numpy()


def test_the_shield_and_its_rivals_forget_less_than_the_control_and_still_learn(knows_sums, tmp_path):
    def result(name, **options):
        protect.train(knows_sums, DATA, tmp_path / name, KEEP, steps=25, lr=5e-3, precision="fp32", **options)
        compared = protect.evaluate(tmp_path / name, HELD_OUT)
        return compared["keep"].change, -compared["data"].change

    forgot, learnt = result("none", method="none")
    for name, share in {"shield": 0.3, "shield+replay": 0.2, "replay": 0.7, "ewc": 0.7}.items():
        forgot_less, learnt_too = result(name, method=name)
        assert forgot_less < share * forgot, name
        assert learnt_too > 0.6 * learnt > 0, name
    assert result("both", lora_rank=16)[0] < 0.5 * result("lora", method="lora")[0]


@pytest.mark.parametrize(
    ("method", "kind"),
    [(method, [*tiny.LAYOUTS][n % 4]) for n, method in enumerate(METHODS) if method != "mask"],
)
def test_every_method_changes_only_mlp_weights_and_masks_hold_their_share(saved, tmp_path, method, kind):
    start = saved(kind, torch.bfloat16)
    protect.train(start, DATA[:16], tmp_path, KEEP[:8], method=method, weight_decay=0.1, draws=2)
    before, after = reopen(start).float().state_dict(), reopen(tmp_path).state_dict()
    assert {name for name in after if not torch.equal(before[name], after[name])} == {
        name for name in before if "mlp" in name and name.endswith("weight")
    }
    still = 0 if method in (*SHIELDS, "none", "replay", "ewc", "lora") else 8
    assert (moved(tmp_path, start) == 0).sum(1).tolist() == [still, still]


@pytest.mark.parametrize("kind", tiny.LAYOUTS)
def test_low_rank_shield_with_lora_in_every_layout(saved, tmp_path, kind):
    protect.train(saved(kind), DATA[:24], tmp_path, KEEP, lora_rank=2, layers="linear", directions=4)
    new, old = (blocks(reopen(folder))[1].down.weight for folder in (tmp_path, saved(kind)))
    assert torch.linalg.matrix_rank(new - old, rtol=1e-3) == 2


def test_rollback_undoes_the_neurons_that_movement_ranks_highest(saved, tmp_path):
    protect.train(saved(), DATA[:24], tmp_path, method="rollback")
    mask = protect.score(saved(), "movement", data=DATA[:24]).mask()
    np.testing.assert_equal(moved(tmp_path, saved()) == 0, list(mask.values()))


@pytest.mark.parametrize(
    "options", [{}, {"lora_rank": 2, "replay": 0.3}, {"method": "ewc"}, {"method": "rollback"}]
)
def test_an_interrupted_run_resumes_to_the_same_bits(saved, tmp_path, monkeypatch, options):
    def run(name, **changes):
        chosen = {"steps": 5, "checkpoint_every": 2, **options, **changes}
        return protect.train(saved(), DATA[:20], tmp_path / name, KEEP[:8], **chosen)

    def interrupt(self, done):
        if done == 3:
            raise KeyboardInterrupt
        return done == 2

    whole = run("whole")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "is_due", interrupt)
        run("broken")
    with pytest.raises(InputError, match="`seed` was 0 and is now 1"):
        run("broken", seed=1)
    resumed = run("broken")
    assert (resumed.resumed_at, resumed.losses) == (2, whole.losses)
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in ("whole", "broken")}) == 1
    assert not list((tmp_path / "broken").glob("checkpoint*"))


@given(st.integers(1, 200), st.integers(1, 300), st.integers(1, 16))
def test_the_default_replays_a_row_for_four_but_no_row_twice(kept, steps, batch_size):
    def shown(**options):
        rate = protect.Options(batch_size=batch_size, **options).replayed_a_step(kept, steps)
        return [row for step in range(steps) for row in replayed(range(kept), rate, step, seed=0)]

    wanted = -(-steps * batch_size // 4)
    assert len(shown()) == len(set(shown())) == min(kept, wanted)
    assert len(shown(replay=0.25)) == len(shown(method="replay")) == wanted
    assert shown(method="shield") == []


def test_nothing_of_the_users_is_overwritten(saved, knows_sums, tmp_path):
    (tmp_path / "notes").write_text("mine")
    for out, message in [
        (tmp_path, "not empty"),
        (knows_sums, "finished model"),
        (tmp_path / "notes", "Cannot write"),
    ]:
        with pytest.raises(InputError, match=message):
            protect.train(saved(), DATA, out, KEEP)
    with pytest.raises(InputError, match="already exists"):
        protect.score(saved(), "random", out=tmp_path / "notes")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": None}, "--keep self"),
        ({"method": "sheild"}, "Did you mean `shield`"),
        ({"method": "fisher", "lora_rank": 4}, "go around"),
        ({"method": "mask"}, "go together"),
        ({"method": "mask", "mask": __file__}, "not a scores file"),
        ({"budget": 0.5}, "does nothing with method `shield.replay`"),
        ({"lr": float("nan")}, "`lr` cannot be nan"),
        ({"steps": 0}, "`steps` cannot be 0"),
    ],
)
def test_bad_options_are_refused_before_anything_is_loaded_or_written(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        protect.train(tmp_path / "no model", DATA, tmp_path / "out", **{"keep": KEEP, **options})
    assert not list(tmp_path.iterdir())


def test_other_models_and_their_masks_are_refused(saved, tmp_path):
    with pytest.raises(InputError, match="mixture of experts"):
        protect.train(saved("mixtral"), DATA, tmp_path / "out", KEEP)
    with pytest.raises(InputError, match="MambaForCausalLM is not supported"):
        protect.train(saved("mamba", torch.bfloat16), DATA, tmp_path / "out", KEEP)
    protect.score(saved("gpt2"), "crowding", out=tmp_path / "mask.npz")
    with pytest.raises(InputError, match="for another model"):
        protect.train(saved(), DATA, tmp_path / "out", method="mask", mask=str(tmp_path / "mask.npz"))


@pytest.mark.parametrize("template", [tiny.CHAT, None])
def test_keep_self_has_the_model_answer_prompts_or_continue_openings(saved, tmp_path, template):
    folder = saved("llama", torch.bfloat16, template)
    lm, state = load(folder), torch.get_rng_state()
    rows = write_own(lm, 300)
    assert torch.equal(state, torch.get_rng_state())
    assert rows == write_own(lm, 300)
    for row in rows:
        if template:
            assert row[0]["content"] in prompts(chat=True)
            assert row[1]["content"]
        else:
            assert row.startswith(tuple(prompts(chat=False)))
            assert row not in prompts(chat=False)
    assert protect.train(folder, DATA, tmp_path, "self", steps=1, keep_tokens=200).method == "shield"
    assert json.loads((tmp_path / "protect.json").read_text())["recipe"]["keep"] == "self"


@pytest.mark.parametrize("packed", [(True, True), (True, False), (False, True)])
def test_evaluation_matches_the_models_own_losses(packed, saved, knows_sums):
    texts = [f"{n}+1={n + 1} " * (1 + n % 5) for n in range(14)]  # More tokens than are held at once.
    rows = [torch.tensor([[*tiny.tokenizer()(text).input_ids, 2]]) for text in texts]
    folders, targets = (saved(), knows_sums), torch.cat([ids[0, 1:] for ids in rows])
    old, new = (
        torch.distributions.Categorical(logits=torch.cat([model(ids).logits[0, :-1] for ids in rows]))
        for model in map(reopen, folders)
    )
    losses = [-each.log_prob(targets).mean().item() for each in (old, new)]
    expected = (len(targets), *losses, torch.distributions.kl_divergence(old, new).mean().item())
    models = [
        load(folder, Compute(precision="fp32")) if fast else LanguageModel(reopen(folder), tiny.tokenizer())
        for folder, fast in zip(folders, packed, strict=True)
    ]
    found = compare(*models, [Example(ids[0].tolist(), ids[0].tolist()) for ids in rows])
    assert (found.tokens, found.before, found.after, found.kl) == pytest.approx(expected, abs=1e-4)
    assert found.tokens > 128
    assert asdict(protect.evaluate(knows_sums, {"a": texts})["a"]) == pytest.approx(asdict(found), abs=1e-4)
    with pytest.raises(InputError, match="--base"):
        protect.evaluate(saved(), HELD_OUT)


def test_files_without_a_format_open_and_a_newer_format_is_refused_by_name(saved, tmp_path):
    scores = protect.score(saved(), "crowding", out=tmp_path / "scores.npz")
    arrays = dict(np.load(tmp_path / "scores.npz"))
    assert arrays.pop("format") == 1
    np.savez(tmp_path / "bare.npz", **arrays)
    np.savez(tmp_path / "newer.npz", **arrays, format=2)
    assert protect.Scores.load(tmp_path / "bare.npz").digest() == scores.digest()
    with pytest.raises(InputError, match=r"newer\.npz has format 2"):
        protect.Scores.load(tmp_path / "newer.npz")

    protect.train(saved(), DATA[:8], tmp_path / "m", method="none")
    path = tmp_path / "m" / "protect.json"
    record = json.loads(path.read_text())
    assert record.pop("format") == 1
    path.write_text(json.dumps(record))
    assert protect.evaluate(tmp_path / "m", HELD_OUT)["data"].kl > 0
    path.write_text(json.dumps({**record, "format": 2}))
    with pytest.raises(InputError, match=r"protect\.json has format 2"):
        protect.evaluate(tmp_path / "m", HELD_OUT)


def test_the_default_rate_follows_the_size_of_the_weights():
    small, large = (default_rate(tiny.model(initializer_range=size)) for size in (0.02, 0.2))
    assert large == pytest.approx(10 * small, rel=0.05)


def test_the_three_commands(saved, tmp_path):
    keep, data = tiny.jsonl(tmp_path / "a.jsonl", KEEP), tmp_path / "b.txt"
    data.write_text("\n".join(DATA[:20]))

    def command(*words):
        result = CliRunner().invoke(app, [*map(str, words)], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if "--json" in words else result.stdout

    mask, out = tmp_path / "mask.npz", tmp_path / "out"
    scored = command("score", "--model", saved(), "--keep", keep, "--out", mask, "--budget", 0.5, "--json")
    assert (scored["selector"], scored["masked"], scored["neurons"]) == ("fisher", 40, 80)
    flags = ["--steps", 3, "--batch-size", 2, "--max-length", 20, "--lr", 0.01, "--seed", 4, "--mask", mask]
    trained = command(
        "train", "--model", saved(), "--data", data, "--out", out, "--method", "mask", *flags, "--json"
    )
    assert (trained["steps"], trained["lr"]) == (3, 0.01)
    assert 100 < trained["tokens"] <= 120
    with np.load(mask) as file:
        np.testing.assert_equal(
            moved(out, saved()) == 0, [file[key] for key in file if key.startswith("mask/")]
        )
    compared = command("eval", "--model", out, "--keep", keep, "--data", data, "--json")
    assert compared["data"]["change"] < 0 < compared["keep"]["kl"]
    assert f"{compared['data']['after']:.4f}" in command("eval", "--model", out, "--data", data)


def test_without_torch_the_command_names_the_extra():
    code = "import sys; sys.modules['torch'] = None; from nullarm.cli.protect import app; app()"
    ran = subprocess.run([sys.executable, "-c", code, "eval", "--model", "m"], capture_output=True, text=True)
    assert "InputError: `protect` needs torch. Install the `train` extra" in ran.stderr
