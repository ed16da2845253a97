"""Masks and the shield, on optimizers and trainers that are not ours."""

import copy
import string

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from lm import tiny

from nullarm import protect
from nullarm.errors import InputError
from nullarm.lm import Encoding, Example, LanguageModel, encode
from nullarm.protect.activations import input_moments
from nullarm.protect.layout import blocks, matrix, trained_layers
from nullarm.protect.shield import Damping, Shielding

TOKENIZER = tiny.tokenizer()
KEEP = tiny.sums(12)
BATCH = torch.tensor([TOKENIZER("the cat sat on my mat").input_ids])
OPTIMIZERS = {
    "decay": lambda weights: torch.optim.AdamW(weights, 1e-2, weight_decay=0.1),
    "coupled": lambda weights: torch.optim.Adam(weights, 1e-2, weight_decay=0.1),
    "momentum": lambda weights: torch.optim.SGD(weights, 0.1, momentum=0.9, weight_decay=0.1),
}


def steps(model, optimizer, count=3):
    for _ in range(count):
        model(BATCH, labels=BATCH).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def unmoved(model, before):
    """For each MLP, the neurons whose every weight is bit for bit what it was."""
    return {
        new.name: new.totals(
            {a: (a.weight != b.weight).float() for a, b in zip(new.layers, old.layers, strict=True)}
        ).numpy()
        == 0
        for new, old in zip(blocks(model), blocks(before), strict=True)
    }


@pytest.mark.parametrize("kind", tiny.LAYOUTS)
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_masked_neurons_stay_bit_identical_under_decay_and_earlier_momentum(kind, name):
    model = tiny.model(kind)
    optimizer = OPTIMIZERS[name](model.parameters())
    steps(model, optimizer)
    before = copy.deepcopy(model)
    guard = protect.attach(optimizer, model=model, method="random", budget=0.3)
    steps(model, optimizer)
    np.testing.assert_equal(unmoved(model, before), protect.selectors.random(blocks(model), 0).mask(0.3))
    for (name, new), old in zip(model.named_parameters(), before.parameters(), strict=True):
        assert torch.equal(new, old) != ("mlp" in name and new.ndim == 2), name
    guard.remove()
    steps(model, optimizer, 1)
    assert not np.any(list(unmoved(model, before).values()))


def test_masked_gradients_are_zero_before_clipping_sees_them():
    model = tiny.model()
    protect.attach(OPTIMIZERS["decay"](model.parameters()), model=model, method="crowding", budget=0.25)
    model(BATCH, labels=BATCH).loss.backward()
    assert (model.model.layers[0].mlp.up_proj.weight.grad == 0).all(1).sum() == 10


@given(st.lists(st.integers(0, 9), min_size=1, max_size=100), st.integers(0, 100))
def test_a_mask_is_the_top_share_rounded_down(values, percent):
    values = np.array(values, float)
    mask = protect.Scores({"mlp": values}).mask(percent / 100)["mlp"]
    assert mask.sum() == percent * len(values) // 100
    assert values[mask].min(initial=9) >= values[~mask].max(initial=0)


@pytest.mark.parametrize("kind", tiny.LAYOUTS)
@pytest.mark.parametrize("closure", [False, True])
def test_the_shield_is_adam_on_u_in_w0_plus_up(kind, closure, monkeypatch):
    monkeypatch.setattr(protect.shield, "has_fast_bf16", lambda device: False)
    model, plain = tiny.model(kind), tiny.model(kind)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, eps=1e-4)
    keep = [*KEEP, string.printable]  # Enough distinct tokens to fill the first layer's width.
    protect.attach(optimizer, keep, model=model, tokenizer=TOKENIZER, softness=2, boost=1)

    def backward():
        optimizer.zero_grad()
        model(BATCH, labels=BATCH).loss.backward()

    for _ in range(3):
        optimizer.step(backward if closure else backward())

    layers, inputs, P = trained_layers(plain, "linear"), {}, {}
    hooks = [
        layer.register_forward_pre_hook(lambda _, x, name=name: inputs.setdefault(name, []).append(x[0][0]))
        for name, layer in layers.items()
    ]
    for text in keep:
        plain(torch.tensor([[*TOKENIZER(text).input_ids, 2]]))
    for name, hook in zip(layers, hooks, strict=True):
        hook.remove()
        x = torch.cat(inputs[name]).detach().double()
        e, V = torch.linalg.eigh(x.T @ x)
        P[name] = (V * (1 + e / (2 * e[len(e) // 2 - 1])) ** -0.5 @ V.T).float()
    U = {name: torch.zeros_like(layer.weight, requires_grad=True) for name, layer in layers.items()}
    reference = torch.optim.Adam(U.values(), 1e-3, eps=1e-4)

    def changes():
        return {name: P[name] @ u if kind == "gpt2" else u @ P[name] for name, u in U.items()}

    for _ in range(3):
        weights = {f"{name}.weight": layers[name].weight + change for name, change in changes().items()}
        torch.func.functional_call(plain, weights, BATCH, {"labels": BATCH}).loss.backward()
        reference.step()
        reference.zero_grad()
    for name, change in changes().items():
        found = model.get_submodule(name).weight - layers[name].weight
        assert (found - change).norm() < 0.002 * change.norm(), name


def test_low_rank_damping_equals_the_whole_when_the_tail_is_flat():
    torch.manual_seed(0)
    V = torch.linalg.qr(torch.randn(64, 64)).Q
    moment, rows = V * torch.tensor([1e4, 300, 20, 5] + [1] * 60) @ V.T, torch.randn(20, 64)
    whole, low = (Damping.of(moment, 999, Shielding(directions=k), torch.float32) for k in (64, 4))
    assert low.basis_IK.shape == (64, 4)
    torch.testing.assert_close(low.apply(rows.clone()), whole.apply(rows.clone()), atol=2e-3, rtol=0)
    lengths = low.apply(V.T).norm(dim=1)
    assert lengths[0] < 0.05 * lengths[-1]


def test_few_tokens_leave_the_unseen_directions_free():
    x = torch.randn(6, 64, generator=torch.Generator().manual_seed(0))
    P = Damping.of(x.T @ x / 6, 6, Shielding(), torch.float32).apply(torch.eye(64))
    assert 0.3 < torch.linalg.eigvalsh(P)[0] < 0.95
    assert torch.linalg.eigvalsh(P)[6:].min() > 0.999


def test_moments_gathered_a_layer_at_a_time_are_the_same():
    lm = LanguageModel(tiny.model(intermediate_size=300), TOKENIZER)
    examples, layers, seen = encode(lm, KEEP, Encoding()), trained_layers(lm.model, "linear"), []
    together, apart = (list(input_moments(lm, examples, layers, room)) for room in (1e9, 1))
    assert [len(group) for group, _ in together] == [3, 1, 2, 1] * 2  # Query, key and value share, and so on.
    torch.testing.assert_close([moment for _, moment in together], [moment for _, moment in apart])
    together[-1][0][0].register_forward_pre_hook(lambda _, x: seen.append(x[0][0].detach()))
    for row in examples:
        lm.model(torch.tensor([row.tokens]))
    x = torch.cat(seen)
    torch.testing.assert_close(together[-1][1].tril(), (x.T @ x / len(x)).tril())


@pytest.mark.parametrize("kind", tiny.LAYOUTS)
def test_a_chats_first_token_is_protected_only_where_attention_reads_it(kind):
    lm = LanguageModel(tiny.model(kind), TOKENIZER)
    chats = [[{"role": "user", "content": text}, {"role": "assistant", "content": "yes"}] for text in KEEP]
    examples, layers = encode(lm, chats, Encoding()), trained_layers(lm.model, "linear")
    texts = [Example(row.tokens, row.tokens) for row in examples]
    pairs = zip(*(input_moments(lm, each, layers, 1e9) for each in (examples, texts)), strict=True)
    lost = {layer: whole - less for (group, less), (_, whole) in pairs for layer in group}
    last = blocks(lm.model)[-1]
    assert {layer for layer, difference in lost.items() if difference.any()} <= set(last.layers)

    seen = []
    last.down.register_forward_pre_hook(lambda _, x: seen.append(x[0][0, 0].detach()))
    lm.model(torch.tensor([examples[0].tokens]))
    share = len(examples) / sum(len(row.tokens) for row in examples)
    expected = share * torch.outer(seen[0], seen[0]).tril()
    assert (lost[last.down].tril() - expected).norm() < 1e-3 * expected.norm()


def rows(texts):
    import datasets

    return datasets.Dataset.from_dict({"input_ids": TOKENIZER(texts).input_ids})


def loss_on(model, texts):
    batch = TOKENIZER(texts, padding=True, return_tensors="pt")
    return model(**batch, labels=batch.input_ids.masked_fill(batch.input_ids == 0, -100)).loss.item()


@pytest.mark.parametrize("flavour", ["trainer", "trl with lora"])
def test_two_lines_protect_a_trainer(knows_sums, tmp_path, flavour):
    def change(protected):
        model = transformers.AutoModelForCausalLM.from_pretrained(knows_sums)
        before = np.array([loss_on(model, texts) for texts in (tiny.sums(20, 1), tiny.words(20, 1))])
        options = {
            "max_steps": 25,
            "learning_rate": 4e-3,
            "use_cpu": True,
            "save_strategy": "no",
            "bf16": False,
        }
        given = {"train_dataset": rows(tiny.words(200)), "processing_class": TOKENIZER}
        if flavour == "trainer":
            for name, weight in model.named_parameters():  # So that both runs train the same weights.
                weight.requires_grad_("proj" in name)
            collate = transformers.DataCollatorForLanguageModeling(TOKENIZER, mlm=False)
            arguments = transformers.TrainingArguments(tmp_path, **options)
            trainer = transformers.Trainer(model, arguments, data_collator=collate, **given)
        else:
            import peft
            import trl

            torch.manual_seed(0)
            lora = peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear")
            arguments = trl.SFTConfig(tmp_path, gradient_checkpointing=False, **options)
            trainer = trl.SFTTrainer(model, arguments, peft_config=lora, **given)
        if protected:
            protect.attach(trainer, keep=tiny.sums(40), softness=1)
        trainer.train()
        return [loss_on(trainer.model, texts) for texts in (tiny.sums(20, 1), tiny.words(20, 1))] - before

    (forgot, learnt), (forgot_less, learnt_too) = change(False), change(True)
    assert forgot_less < 0.3 * forgot
    assert learnt_too < 0.6 * learnt < 0


def test_attaching_leaves_the_mode_and_named_weights_alone(caplog):
    model = tiny.model("gpt_neox").train()
    optimizer = OPTIMIZERS["decay"](model.parameters())
    protect.attach(optimizer, KEEP, model=model, tokenizer=TOKENIZER, unprotected=["embed_in"])
    assert model.training
    assert model.gpt_neox.embed_in.weight.requires_grad
    assert not model.get_output_embeddings().weight.requires_grad
    assert "Froze" in caplog.text


@pytest.mark.parametrize("method", ["fisher", "ledger", "join"])
def test_masks_attach_to_a_bf16_model_but_only_once(method):
    model = tiny.model().bfloat16()
    before, optimizer = copy.deepcopy(model), OPTIMIZERS["decay"](model.parameters())
    protect.attach(optimizer, KEEP, model=model, tokenizer=TOKENIZER, method=method)
    steps(model, optimizer)
    assert [held.sum() for held in unmoved(model, before).values()] == [8, 8]
    with pytest.raises(InputError, match="already protected"):
        protect.attach(optimizer, KEEP, model=model, tokenizer=TOKENIZER, method=method)


def with_lora(used=False, **options):
    import peft

    config = peft.LoraConfig(target_modules=["up_proj"], init_lora_weights=not used, **options)
    return peft.get_peft_model(tiny.model(), config)


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: tiny.model("mixtral"), {}, "MixtralForCausalLM is a mixture of experts"),
        (lambda: tiny.model("mamba"), {"method": "crowding"}, "MambaForCausalLM is not supported"),
        (lambda: tiny.model().to("meta"), {}, "offloaded"),
        (lambda: tiny.model().bfloat16(), {}, "bfloat16"),
        (with_lora, {"method": "fisher"}, "LoRA would go around"),
        (lambda: with_lora(used=True), {}, "B is not zero"),
        (lambda: with_lora(use_dora=True), {}, "DoRA"),
        (tiny.model, {"method": "ewc"}, "does not take `ewc`"),
        (tiny.model, {"softnes": 1}, "Did you mean `softness`"),
        (tiny.model, {"unprotected": ["nothing"]}, "No trained weight has `nothing`"),
    ],
)
def test_what_cannot_be_protected_is_refused_by_name_and_left_untouched(make, options, message):
    model = make()
    flags = [weight.requires_grad for weight in model.parameters()]
    with pytest.raises(InputError, match=message):
        protect.attach(
            OPTIMIZERS["decay"](model.parameters()), KEEP, model=model, tokenizer=TOKENIZER, **options
        )
    assert flags == [weight.requires_grad for weight in model.parameters()]


def test_a_sharded_model_is_refused():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        model = fully_shard(tiny.model(), mesh=init_device_mesh("cpu", (1,)))
        with pytest.raises(InputError, match="sharded by FSDP"):
            protect.attach(OPTIMIZERS["decay"](model.parameters()), model=model, method="random")
    finally:
        torch.distributed.destroy_process_group()


def test_another_models_optimizer_is_refused():
    with pytest.raises(InputError, match="none of this model's weights"):
        protect.attach(OPTIMIZERS["decay"](tiny.model().parameters()), model=tiny.model(), method="random")


def test_matrix_is_outputs_by_inputs_in_both_storage_orders():
    assert {matrix(blocks(tiny.model(kind))[0].down).shape for kind in ("gpt2", "gpt_bigcode")} == {(32, 40)}
