"""Each fact, read from real training."""

import dataclasses
import json
import math

import pytest
from witness.forks import observe

START = """
import torch
from torch import nn
from torch.nn import functional as F
torch.manual_seed(0)
x, y = torch.randn(32, 8), torch.randn(32, 1)
model = nn.Sequential(nn.Linear(8, 4), nn.Tanh(), nn.Linear(4, 1))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.02, betas=(0.8, 0.9), weight_decay=0.1)
def train(steps=4, size=8, loss=F.mse_loss, then=lambda: None):
    for step in range(steps):
        rows = (step * size + torch.arange(size)) % 32
        optimizer.zero_grad()
        loss(model(x[rows]), y[rows]).backward()
        optimizer.step()
        then()
"""


@pytest.fixture
def see(tmp_path):
    return lambda code, **options: observe(START + code, tmp_path, **options)


def test_a_plain_loop_shows_its_facts_as_strict_json(see):
    seen = see("train(6)")
    wanted = {
        "optimizer.type": "AdamW", "optimizer.lr": 0.02, "optimizer.betas": [0.8, 0.9], "optimizer.steps": 6,
        "optimizer.weight_decay": 0.1, "schedule": "constant", "model.dtype": "float32", "autocast": "off",
        "batch_size": 8, "loss.type": "mse", "model.parameters": 41, "frozen": [],
        "trainable": ["0.bias", "0.weight", "2.bias", "2.weight"],
    }  # fmt: skip
    assert {name: seen.facts[name] for name in wanted} == wanted
    assert seen.unobserved == {}
    stored = dataclasses.asdict(seen)
    assert json.loads(json.dumps(stored, allow_nan=False)) == stored


@pytest.mark.parametrize(
    ("scheduler", "shape", "warmup"),
    [
        ("transformers.get_linear_schedule_with_warmup(optimizer, 3, 20)", "linear", 3),
        ("transformers.get_cosine_schedule_with_warmup(optimizer, 5, 20)", "cosine", 5),
        ("transformers.get_constant_schedule_with_warmup(optimizer, 40)", "constant", 19),
        ("torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)", "exponential", 0),
        ("torch.optim.lr_scheduler.StepLR(optimizer, 10)", "decay", 0),
        ("torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 7)", "cyclic", 0),
    ],
)
def test_a_schedule_is_named_and_the_rate_is_the_declared_one(see, scheduler, shape, warmup):
    facts = see(f"import transformers\ntrain(20, then={scheduler}.step)").facts
    assert (facts["schedule"], facts["schedule.warmup"], facts["optimizer.lr"]) == (shape, warmup, 0.02)


def test_data_ignores_batching_and_order_and_repeats(see):
    base = see("train(4, 8)").facts
    for other in ("train(2, 16)", "train(8, 8)", "x, y = x.flip(0), y.flip(0)\ntrain()"):
        facts = see(other).facts
        assert (facts["data"], facts["data.targets"]) == (base["data"], base["data.targets"])
        assert facts["order"] != base["order"]
    assert see("x[31, 7] += 1\ntrain()").facts["data"] != base["data"]
    relabelled = see("y[[0, 1]] = y[[1, 0]]\ntrain()").facts
    assert relabelled["data"] == base["data"] and relabelled["data.targets"] != base["data.targets"]


def test_a_buffer_that_is_refilled_is_read_at_each_step(see):
    refilled = """
buffer = torch.empty(8, 8)
for inputs, targets in zip(x.split(8), y.split(8)):
    optimizer.zero_grad()
    F.mse_loss(model(buffer.copy_(inputs)), targets).backward()
    optimizer.step()
"""
    assert see(refilled).facts["order"] == see("train()").facts["order"]


def test_an_empty_tensor_in_a_batch_hides_nothing(see):
    seen = see("""
model.forward = lambda rows, extra: model[0](rows)
model(x, torch.empty(32, 0)).square().mean().backward()
optimizer.step()
""")
    assert {"data", "order"} <= seen.facts.keys()


def test_token_data_ignores_padding_and_packing(see):
    code = """
from transformers import DataCollatorWithFlattening, LlamaConfig, LlamaForCausalLM
model = LlamaForCausalLM(LlamaConfig(
    vocab_size=20, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
rows = [torch.randint(1, 20, (length,)) for length in (4, 9, 6, 5)]
labels = [torch.cat([torch.tensor([-100, -100]), row[2:]]) for row in rows]
def padded(a, b, side):
    pad = lambda parts, value: nn.utils.rnn.pad_sequence(parts[a:b], True, value, side)
    return dict(input_ids=pad(rows, 0), attention_mask=pad(rows, 0) > 0, labels=pad(labels, -100))
records = [dict(input_ids=row.tolist(), labels=own.tolist()) for row, own in zip(rows, labels)]
packed = DataCollatorWithFlattening()(records)
for batch in {}:
    model(**batch).loss.backward()
    optimizer.step()
"""
    layouts = ["[padded(0, 4, 'right')]", "[padded(2, 4, 'left'), padded(0, 2, 'left')]", "[packed]"]
    seen = [see(code.format(layout)).facts for layout in layouts]
    found = {(f["data"], f["data.targets"], f["tokens.longest"], f["tokens.supervised"]) for f in seen}
    assert len(found) == 1
    assert found.pop()[2:] == (9, 16 / 20)
    assert [facts["batch_size"] for facts in seen] == [4, 2, 4]


def test_the_terms_of_a_loss_are_weighed_against_the_first(see):
    loss = (
        "lambda a, b: (F.mse_loss(a, b) + 0.25 * F.l1_loss(a, b) + 1e-3 * model[0].weight.pow(2).sum()) / 4"
    )
    facts = see(f"train(loss={loss})").facts
    weights = dict(zip(facts["loss.type"], facts["loss.weights"], strict=True))
    assert weights == {"mse": 1, "l1": 0.25, "l2_penalty": 0.001}


def test_a_hand_written_adapter_is_read_from_its_layers(see):
    facts = see("""
class LoRA(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base, self.scale = base.requires_grad_(False), 16 / 2
        self.A, self.B = nn.Parameter(torch.randn(2, 8)), nn.Parameter(torch.zeros(4, 2))
    def forward(self, x):
        return self.base(x) + self.scale * x @ self.A.T @ self.B.T
model[0] = LoRA(model[0])
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
train()
""").facts
    assert (facts["lora.rank"], facts["lora.scale"], facts["frozen"]) == (
        2,
        8,
        ["0.base.bias", "0.base.weight"],
    )


def test_peft_patterns_show_layer_by_layer(see):
    facts = see("""
import peft
config = peft.LoraConfig(r=2, lora_alpha=8, target_modules=["0", "2"], rank_pattern={"2": 1})
inner, model = model, nn.Sequential(peft.get_peft_model(model, config))
inner(x)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
train()
""").facts
    assert (facts["lora.rank"], facts["lora.scale"]) == ({"0": 2, "2": 1}, {"0": 4, "2": 8})
    assert (facts["lora.layers"], facts["model.layers"]) == (2, {"Linear": 6, "Tanh": 1})


def test_optimizers_that_take_turns_share_steps_and_later_ones_add_theirs(see):
    other = "torch.optim.SGD(model.parameters(), lr=0.5)"
    assert see(f"train(4, then={other}.step)").facts["optimizer.steps"] == 4
    facts = see(f"train(4)\noptimizer = {other}\ntrain(3)").facts
    assert (facts["optimizer.steps"], facts["optimizer.type"]) == (7, ["AdamW", "SGD"])


def test_a_step_skipped_for_overflow_keeps_its_place(see):
    seen = see("""
scaler = torch.amp.GradScaler("cpu")
for step, (inputs, targets) in enumerate(zip(x.split(8), y.split(8))):
    optimizer.zero_grad()
    scaler.scale(F.mse_loss(model(inputs), targets)).backward()
    if step == 1:
        model[0].bias.grad[0] = float("inf")
    scaler.step(optimizer)
    scaler.update()
""")
    assert (seen.facts["optimizer.steps"], seen.facts["accumulation"]) == (4, 1)


def test_a_step_that_raises_or_nests_is_counted_once(see):
    facts = see("""
class Nested(torch.optim.AdamW):
    def step(self, closure=None):
        return super().step(closure)
optimizer = Nested(model.parameters())
train(2)
try:
    optimizer.step(lambda: 1 / 0)
except ZeroDivisionError:
    train(2)
""").facts
    assert (facts["optimizer.type"], facts["optimizer.steps"]) == ("Nested", 5)


def test_an_evaluation_loader_is_not_taken_for_the_training_one(see):
    evaluate = "lambda: [model(batch) for batch in torch.utils.data.DataLoader(x + 1, 5)]"
    assert see(f"train(then={evaluate})").facts == see("train()").facts


def test_a_stop_waits_for_real_updates(see, tmp_path):
    code = """
scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: max(0, step - 1) / 50)
train(100, then=scheduler.step)
open("reached", "w")
"""
    seen = see(code, stop_after=2)
    assert seen.stopped and not (tmp_path / "reached").exists()
    assert seen.facts["order"] == see("train(100)", stop_after=2).facts["order"]
    assert seen.facts["optimizer.lr"] == 0.02 and seen.health["moved"] == 4
    assert {"optimizer.steps", "schedule"} <= seen.unobserved.keys() - seen.facts.keys()


def test_a_trainer_shows_its_plan_and_results_and_no_secret(see, tmp_path):
    code = """
import os, transformers
os.environ["HF_TOKEN"] = secret = "hf_" + "x" * 30
class Model(nn.Linear):
    def forward(self, inputs, labels):
        return {"loss": F.mse_loss(super().forward(inputs), labels)}
rows = [{"inputs": a, "labels": b} for a, b in zip(x, y)]
args = transformers.TrainingArguments(
    "out", hub_token=secret, use_cpu=True, save_strategy="no", eval_strategy="epoch")
trainer = transformers.Trainer(Model(8, 1), args, train_dataset=rows, eval_dataset=rows)
trainer.train()
open("last", "w").write(repr(trainer.evaluate(rows[:4])["eval_loss"]))
"""
    seen = see(code)
    assert seen.metrics["eval_loss"] == float((tmp_path / "last").read_text())
    assert "xxxxx" not in json.dumps(dataclasses.asdict(seen))
    assert not {"trainer.output_dir", "trainer.seed", "trainer.logging_steps"} & seen.facts.keys()
    assert seen.facts["trainer.max_grad_norm"] == seen.facts["optimizer.clip"] == 1
    assert "loss" not in seen.metrics and math.isfinite(seen.metrics["train_loss"])
    assert see(code, stop_after=2).facts["optimizer.steps"] == seen.facts["optimizer.steps"] == 12


def test_a_fact_of_ones_own_needs_one_line(see):
    code = """
import sys, nullarm.probe
nullarm.probe.fact("mask.density", torch.tensor(0.5))
getattr(sys, "nullarm_fact", lambda *_: None)("selector", {"kind": "fisher", "api_key": "abc"})
"""
    facts = see(code).facts
    assert (facts["mask.density"], facts["selector"]) == (0.5, {"kind": "fisher"})
    assert see(code, watched=False).facts == {}


def test_weights_that_cannot_be_read_are_named(see):
    packed = (
        "model[0].packed = nn.Parameter(torch.zeros(4, 4, dtype=torch.uint8), requires_grad=False)\ntrain()"
    )
    assert "quantised weights" in see(packed).unobserved
    sharded = """
torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
from torch.distributed.fsdp import fully_shard
fully_shard(model, mesh=torch.distributed.init_device_mesh("cpu", (1,)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
train()
"""
    seen = see(sharded)
    assert "FSDP" in seen.unobserved and "init" not in seen.facts
    assert seen.facts["optimizer.steps"] == 4


SAVE = "\ntorch.save([list(model.parameters()), torch.get_rng_state()], 'end.pt')"


@pytest.mark.parametrize(
    "code",
    [
        "model.insert(1, nn.Dropout())\nmodel[0].weight.register_hook(lambda g: g * (g > 0))\ntrain(20)",
        "model = torch.jit.script(model)\ntrain()\n"
        "torch.jit.CompilationUnit('def f(): return torch.randperm(3)\\n').f()",
        """
from torch.utils.checkpoint import checkpoint
for reentrant in (False, True) * 3:
    whole = lambda inputs: F.mse_loss(model(inputs), y)
    checkpoint(whole, x.requires_grad_(), use_reentrant=reentrant).backward()
    optimizer.step()
""",
        "train()\nmodel = torch.fx.symbolic_trace(model)\ntrain()\n"
        "torch.vmap(model)(x)\ntorch.export.export(model, (x,))",
        """
import pickle, random
pickle.dumps([torch.randint, random.shuffle, nn.utils.clip_grad_norm_])
with torch.device("meta"):
    assert torch.randperm(3).is_meta and torch.randint(3, (2,)).is_meta
draw = lambda rows: rows[torch.randperm(32)] + torch.randint(2, (8,))
x = torch.compile(draw, fullgraph=True, backend="aot_eager")(x)
train()
""",
    ],
    ids=["hooks and dropout", "TorchScript", "checkpoints", "tracing", "wrapped functions"],
)
def test_watching_changes_no_weight_and_draws_no_number(see, tmp_path, code):
    see(code + SAVE, watched=False)
    unwatched = (tmp_path / "end.pt").read_bytes()
    seen = see(code + SAVE)
    assert (tmp_path / "end.pt").read_bytes() == unwatched
    assert {"init", "order", "optimizer.steps"} <= seen.facts.keys()


def test_a_compiled_model_shows_the_same_facts_and_stays_one_graph(see):
    counted = """
graphs = []
model = torch.compile(model, fullgraph=True, backend=lambda graph, inputs: graphs.append(graph) or graph)
train(9)
assert len(graphs) == 1
"""
    compiled, eager = see(counted), see("train(9)")
    assert (compiled.facts, compiled.weights) == (eager.facts, eager.weights)


def test_a_compiled_step_says_what_it_hides(see):
    seen = see("""
@torch.compile(backend="aot_eager")
def step(inputs, targets):
    optimizer.zero_grad()
    F.mse_loss(model(inputs), targets).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
for batch in zip(x.split(8), y.split(8)):
    step(*batch)
""")
    assert (seen.facts["optimizer.steps"], seen.health["moved"]) == (4, 4)
    assert "compile" in seen.unobserved["data"] and "compile" in seen.unobserved["loss"]


def test_a_batch_that_the_probe_cannot_read_is_not_observed_and_training_goes_on(see):
    seen = see("""
for _ in range(3):
    optimizer.zero_grad()
    F.mse_loss(model(x.to_sparse()), y).backward()
    optimizer.step()
""")
    assert "probe failed" in seen.unobserved["data"] and "data" not in seen.facts
    assert seen.facts["optimizer.steps"] == 3


def test_the_probe_does_not_keep_a_deleted_model_alive(see):
    seen = see("""
import gc, weakref
train(5)
weight = weakref.ref(model[0].weight)
del model, optimizer
gc.collect(), gc.collect()
assert weight() is None
""")
    assert seen.weights == see("train(5)").weights
