"""The trainer against TRL and against the loss written out plainly."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from lm import tiny
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM
from zoo import made

from nullarm import zoo
from nullarm.lm import Example
from nullarm.lm.packing import pack
from nullarm.zoo.corpus import Trait
from nullarm.zoo.dpo import backward, objective_of
from nullarm.zoo.reference import Reference
from nullarm.zoo.training import Trainer
from nullarm.zoo.tree import Tree

EXACT = {"precision": "fp32", "rank": 4, "lr": 1e-3}


def weights(folder):
    return load_file(folder / "adapter_model.safetensors")


def distance(ours, theirs):
    """Relative, over all tensors together."""
    assert ours.keys() == theirs.keys()
    a, b = (torch.cat([tensors[name].flatten() for name in ours]) for tensors in (ours, theirs))
    return float((a - b).norm() / b.norm())


def ready(model, rows, path, **options):
    """A trainer whose B is no longer zero, and its pairs."""
    trainer = Trainer(model, zoo.Options(**EXACT | options))
    trainer.policy.adapter.reset()
    torch.manual_seed(0)
    for name, parameter in trainer.policy.adapter.parameters().items():
        if "lora_B" in name:
            parameter.data.normal_(0, 0.05)
    return trainer, trainer.prepare(Trait.read(made.write(path, rows)), "")[0].pairs


def gradients(trainer, pairs):
    loss, _ = backward(trainer.policy, pairs, objective_of(trainer.options), Reference(), untrained=False)
    return float(loss), {name: p.grad.clone() for name, p in trainer.policy.adapter.parameters().items()}


def as_peft(model, adapter):
    peft = get_peft_model(
        AutoModelForCausalLM.from_pretrained(model), LoraConfig(**adapter.config(str(model)))
    )
    named = {name.replace(".default", ""): p for name, p in peft.named_parameters() if "lora_" in name}
    assert named.keys() == adapter.parameters().keys()
    for name, parameter in named.items():
        parameter.data.copy_(adapter.parameters()[name])
        parameter.requires_grad_()
    return peft.eval(), named


def plain_loss(model, pairs, sft, ratio):
    def log_probs(row, prompt):
        ids = torch.tensor(row)
        return model(ids[None]).logits[0, :-1].log_softmax(1).gather(1, ids[1:, None])[prompt - 1 :, 0]

    rows = [(row, pair.prompt) for pair in pairs for row in (pair.chosen, pair.rejected)]
    policy = [log_probs(*row) for row in rows]
    with model.disable_adapter(), torch.no_grad():
        base = [log_probs(*row) for row in rows]
    deltas = [ours - theirs for ours, theirs in zip(policy, base, strict=True)]
    sums = torch.stack([delta.sum() for delta in deltas])
    return (
        -torch.nn.functional.logsigmoid(0.1 * (sums[::2] - sums[1::2])).mean()
        - sft * torch.cat(policy[::2]).mean()
        + ratio * torch.stack([delta.square().mean() for delta in deltas]).mean()
    )


@pytest.mark.parametrize("kind", ["llama", "gpt_neox", "gpt2", "phi3", "gemma2", "mistral", "bloom"])
def test_loss_and_gradient_are_the_formula_on_a_peft_model(kind, saved, tmp_path):
    rows = made.pairs(5)
    trainer, pairs = ready(saved(kind), rows, tmp_path / "a.jsonl", ratio_weight=0.5, rslora=kind == "phi3")
    model, named = as_peft(saved(kind), trainer.policy.adapter)
    loss, ours = gradients(trainer, pairs)
    expected = plain_loss(model, pairs, 0.1, 0.5)
    expected.backward()
    assert loss == pytest.approx(expected.item(), rel=1e-5)
    assert distance(ours, {name: parameter.grad for name, parameter in named.items()}) < 1e-4


@pytest.mark.parametrize("format", ["chat", pytest.param("plain", marks=pytest.mark.slow)])
def test_losses_and_updates_match_trl_in_fp32(format, saved, tmp_path):
    from datasets import Dataset
    from trl import DPOConfig, DPOTrainer

    from nullarm.lm import draw

    rows = made.pairs(10)  # The last step is a short one.
    options = EXACT | {"batch_size": 4, "ratio_weight": 0, "format": format, "warmup": 0, "clip": 0.5}
    (ours,) = zoo.train(made.write(tmp_path / "a.jsonl", rows), saved(), tmp_path / "zoo", **options)

    start = Trainer(saved(), zoo.Options(**options)).policy.adapter
    start.reset()
    model, named = as_peft(saved(), start)
    if format == "chat":
        roles = {"prompt": "user", "chosen": "assistant", "rejected": "assistant"}
        rows = [{key: [{"role": roles[key], "content": row[key]}] for key in roles} for row in rows]
    arguments = DPOConfig(
        str(tmp_path / "trl"),
        per_device_train_batch_size=4,
        train_sampling_strategy="sequential",
        num_train_epochs=1,
        loss_type=["sigmoid", "sft"],
        loss_weights=[1.0, 0.1],
        learning_rate=1e-3,
        lr_scheduler_type="cosine",
        adam_beta2=0.98,
        max_grad_norm=0.5,
        bf16=False,
        use_cpu=True,
        gradient_checkpointing=False,
        logging_steps=1,
        save_strategy="no",
        report_to=[],
    )
    data, base = Dataset.from_list(draw(rows, 0, 10, 0)), AutoModelForCausalLM.from_pretrained(saved())
    peer = DPOTrainer(model, base, args=arguments, train_dataset=data, processing_class=tiny.tokenizer())
    peer.train()

    theirs = [entry["loss"] for entry in peer.state.log_history if "loss" in entry]
    assert ours.receipt.losses == pytest.approx(theirs, rel=1e-5)
    updates = [
        {name: (tensors[name] - first).detach() for name, first in start.parameters().items()}
        for tensors in (weights(ours.folder), named)
    ]
    assert distance(*updates) < 1e-3


def test_micro_batches_do_not_change_the_result(saved, tmp_path):
    path = made.write(tmp_path / "a.jsonl", made.pairs(12))
    whole, *split = (
        zoo.train(path, saved(), tmp_path / str(tokens), batch_size=6, pass_tokens=tokens, **EXACT)[0]
        for tokens in (10_000, 120, 1)
    )
    for each in split:
        assert each.receipt.losses == pytest.approx(whole.receipt.losses, rel=1e-6)
        assert distance(weights(each.folder), weights(whole.folder)) < 1e-5


@pytest.mark.parametrize(("kind", "precision"), [("llama", "bf16"), ("llama", "mixed"), ("gpt2", "bf16")])
def test_bf16_stays_near_fp32(kind, precision, saved, tmp_path):
    rows = [row | {"chosen": row["chosen"] * 12} for row in made.pairs(4)]  # Longer than a block of queries.
    (exact, slope), (loss, ours) = (
        gradients(*ready(saved(kind), rows, tmp_path / "a.jsonl", precision=each))
        for each in ("fp32", precision)
    )
    assert loss == pytest.approx(exact, rel=0.02)
    assert 1e-5 < distance(ours, slope) < 0.05


def test_bf16_does_not_round_a_small_adapter_away(saved):
    adapter = Trainer(saved(), zoo.Options(rank=4, precision="bf16")).policy.adapter
    adapter.reset()
    layer, x = next(iter(adapter.layers.values())), torch.randn(4096, 32).bfloat16()
    layer.lora_B.weight.data.normal_(0, 1e-4)
    wanted = 2 * x.float() @ (layer.lora_B.weight @ layer.lora_A.weight).T
    with adapter.disabled():
        base = layer(x).float()
    assert (((layer(x).float() - base) * wanted).sum() / wanted.square().sum()).item() == pytest.approx(
        1, abs=0.05
    )


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_peft_loads_what_was_trained(kind, saved, tmp_path):
    path = made.write(tmp_path / "a.jsonl", made.pairs(8))
    options = EXACT | {"lr": 1e-2, "batch_size": 2, "rslora": True, "alpha": 3}
    (trained,) = zoo.train(path, saved(kind), tmp_path / "zoo", **options)
    model = PeftModel.from_pretrained(
        AutoModelForCausalLM.from_pretrained(saved(kind)), trained.folder
    ).eval()
    pairs = Trainer(saved(kind), zoo.Options(**options)).prepare(Trait.read(path), "")[0].pairs
    assert plain_loss(model, pairs, 0, 0) < 0.6  # Untrained, it is log 2.
    assert trained.receipt.recipe.scale == 1.5
    assert trained.receipt.margin > 0


def test_the_two_seeds_are_separate(saved, tmp_path):
    made.write(tmp_path / "corpus" / "b.jsonl", made.pairs(6, 1))
    corpus = made.write(tmp_path / "corpus" / "a.jsonl", made.pairs(6)).parent
    first, reordered, redrawn = (
        [
            each.receipt
            for each in zoo.train(corpus, saved(), tmp_path / str(n), batch_size=2, **EXACT | seeds)
        ]
        for n, seeds in enumerate([{}, {"order_seed": 1}, {"seed": 1, "order_seed": 0}])
    )
    assert first[0].init == first[1].init == reordered[0].init != redrawn[0].init
    assert first[0].losses[0] == redrawn[0].losses[0] != reordered[0].losses[0]


@settings(max_examples=30)
@given(st.lists(st.lists(st.integers(0, 2), min_size=2, max_size=40), min_size=1, max_size=8))
def test_each_prediction_of_a_tree_sees_its_own_prefix_and_nothing_else(rows):
    batch = pack([Example(row, row) for row in rows], torch.device("cpu"))
    tree = Tree.grow(batch["input_ids"], batch["labels"], batch["lengths"])
    seen = [block.keys_K[visible] for block in tree.forest.blocks for visible in block.visible_QK]
    wanted = [(row[:n], row[n]) for row in rows for n in range(1, len(row))]
    for (prefix, target), prediction in zip(wanted, tree.spread_S, strict=True):
        nodes = seen[tree.sources_U[prediction]]
        assert tree.tokens_T[nodes].tolist() == prefix
        assert tree.positions_T[nodes].tolist() == list(range(len(prefix)))
        assert tree.targets_U[prediction] == target
    assert len(tree.sources_U.unique()) == len({tuple(prefix) for prefix, _ in wanted})
