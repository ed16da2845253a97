"""Studies that are what they claim. Each must raise no alarm, with at most one line an arm."""

from witness.studies import Study, treat

FASTER = treat(lr=0.03)
SFT, DPO, TRAINER, LOOP = ({"trainer": name} for name in ("sft", "dpo", "trainer", "loop"))
LIGHTNING, ACCELERATE = ({"framework": name} for name in ("lightning", "accelerate"))

# Places in scripts/plain.py.
SEED = "torch.manual_seed(run.seed)"
BUILT = "model.to(dtype)"
OPTIMIZER = "optimizer = kind(model.parameters(), lr=lr)"
LOSS = "loss = F.cross_entropy(model(inputs), targets)"
BACKWARD = "loss.backward()"
STEP = "optimizer.step()"
END = 'return {"loss": result}'
WARM_COSINE = "lr * (step + 1) / 3 if step < 3 else 0.5 * lr * (1 + math.cos(math.pi * (step - 3) / total))"


def plain(treated=FASTER, edits=None, **settings):
    return Study("plain", treated, {"lr": 0.01, **settings}, edits or {})


def language(treated, trainer, edits=None, **settings):
    return Study("language", treated, {"lr": 0.01, **trainer, **settings}, edits or {})


def after(place, code):
    return {place: f"{place}\n{code}"}


# One for each kind of treatment and each library. These also run through the engine.
USUAL = {
    "rate": plain(),
    "batch size": plain(treat(batch_size=24), batch_size=8),
    "optimizer": plain(treat(optimizer="sgd"), optimizer="adamw"),
    "schedule": plain(treat(schedule="cosine"), schedule="constant"),
    "epochs": plain(treat(epochs=5), epochs=3, schedule="cosine"),
    "precision": plain(treat(dtype="bfloat16"), dtype="float32"),
    "model size": plain(treat(hidden=32), hidden=16),
    "dropout": plain(treat(dropout=0.2), dropout=0.0),
    "rank, PEFT in a loop": language(treat(rank=8), LOOP, rank=4),
    "data, TRL's DPO": language(treat(inputs={"train": "null.jsonl"}), DPO),
    "scale, TRL's SFT": language(treat(stabilised=True, expect={"lora.scale": 4}), SFT, stabilised=False),
    "batch size, Trainer": language(treat(batch_size=2), TRAINER, batch_size=4),
    "rate, Lightning": Study("frameworks", FASTER, {"lr": 0.01, **LIGHTNING}),
    "precision, Accelerate": Study(
        "frameworks", treat(precision="bf16"), {"precision": "fp32", **ACCELERATE}
    ),
}

AWKWARD = {
    "the same arm twice": plain(treat()),
    "a rate of zero": plain(treat(lr=0)),
    "an arm that does not train": plain(treat(epochs=0), {"step = 0": "step, result = 0, 1.0"}),
    "full batch": plain(batch_size=64),
    "a batch larger than the data": plain(treat(batch_size=100)),
    "fixed order": plain(source="fixed"),
    "fixed order, one epoch": plain(source="fixed", epochs=1),
    "fixed order that wraps around": plain(
        edits={
            LOSS: "rows = (step * 5 + torch.arange(5)) % 64\nloss = F.cross_entropy(model(x[rows]), y[rows])"
        },
        source="fixed",
    ),
    "one order, on purpose": Study(
        "plain", FASTER, {"order_seed": 7}, after(BUILT, "torch.manual_seed(s['order_seed'])")
    ),
    "one pretrained start": plain(edits={SEED: "torch.manual_seed(0)", BUILT: SEED}),
    "data drawn from the seed": plain(edits={"manual_seed(0)": "manual_seed(run.seed)"}),
    "more data declared than differs": plain(treat(epochs=5, varies=["data", "order", "init"])),
    "data whose size the seed draws": plain(edits=after(SEED, "x, y = x[run.seed * 9 :], y[run.seed * 9 :]")),
    "a partial epoch": plain(treat(batch_size=16), source="draws", rows=1000),
    "draws with replacement": plain(treat(epochs=9), source="draws"),
    "dropped last batches": plain(treat(batch_size=24), source="loader", drop_last=True),
    "more data": plain(treat(rows=128), source="loader"),
    "noise on the inputs": plain(
        treat(jitter=0.1, varies=["data"]),
        {"model(inputs)": "model(inputs + s.get('jitter', 0) * torch.randn(8))"},
    ),
    "shuffled labels": plain(
        treat(null=True, varies=["data"]), {SEED: f"y = y.roll(int(s.get('null', 0)))\n{SEED}"}
    ),
    "shuffled labels under a hand-written loss": plain(
        treat(null=True, varies=["data"]),
        {
            SEED: f"y = y.roll(int(s.get('null', 0)))\n{SEED}",
            LOSS: "loss = (model(inputs)[:, 0] - targets).pow(2).mean()",
        },
    ),
    "a treatment that changes only the weights": plain(
        treat(shrink=0.99), after(STEP, "model[0].weight.data.mul_(s.get('shrink', 1))")
    ),
    "a treatment that draws random numbers": plain(
        treat(sigma=0.1), after(BACKWARD, "if s.get('sigma'): model[0].bias.grad += torch.randn(width)")
    ),
    "a treatment of the evaluation": plain(
        treat(temperature=2), {"model(x), y": "model(x) / s.get('temperature', 1), y"}
    ),
    "label smoothing": plain(treat(soft=0.1), {"targets)": "targets, label_smoothing=s.get('soft', 0))"}),
    "a penalty": plain(
        treat(sparse=0.01),
        after(LOSS, "if s.get('sparse'): loss = loss + s['sparse'] * model[0].weight.abs().sum()"),
    ),
    "clipping": plain(
        treat(limit=0.1, lr=0.03),
        after(BACKWARD, "if s.get('limit'): nn.utils.clip_grad_norm_(model.parameters(), s['limit'])"),
    ),
    "accumulation": plain(
        treat(accum=2),
        {
            "optimizer.zero_grad()": "pass",
            STEP: f"if (step + 1) % s.get('accum', 1) == 0: {STEP}; model.zero_grad()",
        },
    ),
    "updates cut into passes that the seed draws": plain(
        treat(batch_size=16),
        {
            LOSS: "parts = torch.arange(len(inputs)).split(int(torch.randint(1, 9, ())))",
            BACKWARD: "for part in parts: F.cross_entropy(model(inputs[part]), targets[part]).backward()",
        },
        batch_size=8,
    ),
    "a hand-written warm-up and decay": plain(
        treat(warmup=6),
        after(
            BACKWARD, "optimizer.param_groups[0]['lr'] = lr * min(1, step / s['warmup']) * (1 - step / total)"
        ),
        warmup=2,
    ),
    "one cycle": plain(
        treat(cycle=True, varies=["schedule"]),
        {
            "step = 0": "step = 0\nif s.get('cycle'): "
            "scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, lr, total)"
        },
    ),
    "a rate that falls on a plateau": plain(
        edits=after(
            OPTIMIZER, "plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, 'max', patience=0)"
        )
        | after("model.eval()", "plateau.step(loss.item())")
    ),
    "early stopping": plain(edits=after(STEP, "if loss < 0.9 and s['patience'] < step: break"), patience=3),
    "two optimizers": plain(
        edits={
            OPTIMIZER: "optimizer, other = kind(model[0].parameters(), lr=lr), kind(model[3].parameters())"
        }
        | after(STEP, "other.step()\nother.zero_grad()")
    ),
    "only the head in the optimizer": plain(edits={"kind(model.parameters()": "kind(model[3].parameters()"}),
    "a frozen layer": plain(treat(freeze=True), after(BUILT, "model[0].requires_grad_(not s.get('freeze'))")),
    "a frozen encoder that is called apart": plain(
        treat(freeze=True),
        after(BUILT, "body, head = model[:3].requires_grad_(not s.get('freeze')), model[3]")
        | {"model(inputs)": "head(body(inputs))"},
    ),
    "a fixed split, then a fixed order": plain(
        edits={SEED: f"kept = torch.randperm(64, generator=source)[:48]\nx, y = x[kept], y[kept]\n{SEED}"},
        source="fixed",
    ),
    "copies of the best model": plain(
        edits=after(STEP, "if loss < 0.9: __import__('copy').deepcopy(model)(x)")
    ),
    "fresh rows at every step": plain(
        treat(hidden=32), {LOSS: "z = torch.randn(8, 8)\nloss = F.mse_loss(model(z), z[:, :3])"}
    ),
    "a width that moves a shared generator": plain(treat(hidden=32), source="draws", rows=1000, dropout=0.1),
    "gradual unfreezing": plain(edits=after("model.train()", "model[0].requires_grad_(_epoch > 0)")),
    "dead units under weight decay": plain(edits=after(BUILT, "model[0].bias.data[:8] = -100")),
    "rows held still without decay": plain(
        edits={"lr=lr)": "lr=lr, weight_decay=0)"} | after(BACKWARD, "model[0].weight.grad[:8] = 0")
    ),
    "rows restored after each step": plain(
        edits=after(BACKWARD, "model[0].weight.grad[:8] = 0\nkept = model[0].weight.data[:8].clone()")
        | after(STEP, "model[0].weight.data[:8] = kept")
    ),
    "gradient dropout": plain(edits=after(BACKWARD, "model[0].weight.grad *= torch.rand(width, 8) > 0.5")),
    "a hand-written warm-up that touches its peak twice": plain(
        treat(lr=0.01),
        {STEP: f"optimizer.param_groups[0]['lr'] = {WARM_COSINE}\n{STEP}"},
        lr=0.003,
    ),
    "two rates that fall to one floor": plain(
        edits={"(optimizer, total)": "(optimizer, total, eta_min=1e-3)"}, schedule="cosine"
    ),
    "a teacher that only one arm builds": plain(
        treat(method="distil"),
        after(BUILT, "teacher = nn.Linear(8, 3).requires_grad_(False) if s['method'] == 'distil' else None")
        | after(LOSS, "if teacher: loss = loss + (model(inputs) - teacher(inputs)).square().mean()"),
        method="plain",
    ),
    "a mean teacher": plain(
        edits=after(BUILT, "teacher = torch.optim.swa_utils.AveragedModel(model).requires_grad_(False)")
        | {LOSS: "soft = teacher(inputs)\nloss = F.mse_loss(model(inputs), soft + F.one_hot(targets, 3))"}
        | after(STEP, "teacher.update_parameters(model)")
    ),
    "an average kept inside the model": plain(
        edits=after(BUILT, "model[3].slow = __import__('copy').deepcopy(model[3]).requires_grad_(False)")
        | after(STEP, "model[3].slow.weight.lerp_(model[3].weight.data, 0.1)")
    ),
    "evaluation with gradients on, in one arm": plain(
        edits=after(STEP, "if lr > 0.02: model(x + 1).sum().item()")
    ),
    "updates by hand": plain(
        edits={
            OPTIMIZER: "optimizer = model",
            STEP: "for weight in model.parameters(): weight.data -= lr * weight.grad",
        }
    ),
    "a generator and a discriminator": plain(
        edits=after(BUILT, "maker = nn.Linear(2, 8)\nother = torch.optim.Adam(maker.parameters(), lr)")
        | {LOSS: "fake = maker(torch.randn(8, 2))\nloss = model(inputs).mean() - model(fake.detach()).mean()"}
        | after(STEP, "other.zero_grad()\nmodel(fake).mean().backward()\nother.step()")
    ),
    "L-BFGS": plain(
        edits={
            OPTIMIZER: "optimizer = torch.optim.LBFGS(model.parameters(), lr=lr, max_iter=3)",
            STEP: "again = lambda: (model.zero_grad(), F.cross_entropy(model(inputs), targets))[1]\n"
            "optimizer.step(lambda: ((a := again()), a.backward())[0])",
        }
    ),
    "full training against an adapter": language(treat(rank=0), LOOP, rank=4),
    "adapters on fewer layers": language(
        treat(first=True, varies=["lora.targets"]),
        LOOP,
        {"**adapter": "**adapter, layers_to_transform=[0] if s.get('first') else None"},
    ),
    "an adapter merged at the end": language(
        FASTER,
        LOOP,
        {'return {"loss": loss.item()}': 'model.merge_and_unload()\nreturn {"loss": loss.item()}'},
    ),
    "epochs and warm-up, Trainer": language(treat(epochs=2, warmup=3), TRAINER, warmup=2),
    "warm-up against none, Trainer": language(treat(warmup=3), TRAINER, warmup=0, epochs=2),
    "schedule, Trainer": language(treat(schedule="cosine"), TRAINER, epochs=2),
    "precision, Trainer": language(treat(precision="bf16"), TRAINER),
    "model size, Trainer": language(treat(hidden=32), TRAINER),
    "accumulation, TRL's SFT": language(treat(accum=2, batch_size=2), SFT),
    "length, TRL's SFT": language(treat(max_length=16), SFT, max_length=64),
    "beta, TRL's DPO": language(treat(beta=0.5), DPO, batch_size=4),
    "accumulation and precision, Lightning": Study("frameworks", treat(accum=2, precision="bf16"), LIGHTNING),
    "accumulation and batch size, Accelerate": Study("frameworks", treat(accum=2, batch_size=4), ACCELERATE),
}
