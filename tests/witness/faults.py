"""Faults, each planted by editing the script of an honest study, which is its twin."""

from dataclasses import dataclass, replace

from witness.honest import (
    AWKWARD,
    BACKWARD,
    BUILT,
    END,
    FASTER,
    LIGHTNING,
    LOOP,
    LOSS,
    OPTIMIZER,
    SEED,
    STEP,
    TRAINER,
    USUAL,
    after,
    language,
    plain,
)
from witness.studies import Study, treat


@dataclass(frozen=True)
class Fault:
    twin: Study
    edits: dict
    rule: str
    says: tuple  # What the message must name.
    early: bool = True  # `check` finds it too.

    @property
    def study(self):
        return replace(self.twin, edits=self.twin.edits | self.edits)


def treated(code):
    """Code that only the treated arm reaches."""
    return f"if lr > 0.02: {code}"


RATE = USUAL["rate"]
ADAPTER = language(FASTER, LOOP)
NULL = treat(inputs={"train": "null.jsonl"})
RATED = "s.get('lr') > 0.02"
STABILISED = 's.get("stabilised", False)'
ENCODED = "[encode(row) for row in rows]"

# The published kinds. The fourteenth, a crash behind a wrapper, needs a real shell: see test_engine.py.
PUBLISHED = {
    "a default turns on rank-stabilised scaling": Fault(
        language(FASTER, LOOP, rank=64), {STABILISED: RATED}, "matched", ("`lora.scale` is 2 ", "and 16 ")
    ),
    "the control trains on another loss": Fault(
        USUAL["data, TRL's DPO"],
        {"**objective,": "**({} if 'null' in run.inputs['train'].name else objective),"},
        "matched",
        ("`loss.type` is [sigmoid, sft]", "and sigmoid", "loss.weights"),
    ),
    "the worker reads another corpus": Fault(
        language(NULL, LOOP),
        {'str(run.inputs["train"])': "'real.jsonl'"},
        "delivered",
        ("`data`", "real.jsonl"),
    ),
    "the adapter is drawn before the seed is set": Fault(
        ADAPTER,
        {"set_seed(run.seed)": "pass", "arguments = {": "set_seed(run.seed)\narguments = {"},
        "matched",
        ("`init`", "set the seed before"),
    ),
    "the sampler ignores the seed": Fault(
        plain(source="loader"),
        {"shuffle=True": "shuffle=True, generator=torch.Generator().manual_seed(0)"},
        "effective",
        ("`order`", "ignores the seed"),
    ),
    "an alpha pattern matches nothing": Fault(
        language(treat(pattern={"v_proj": 16}, varies=["lora.scale"]), LOOP),
        {'s.get("pattern", {})': "{'value': 16} if s.get('pattern') else {}"},
        "delivered",
        ("`alpha_pattern`", "`value`", "`lora.scale` was 2"),
    ),
    "a misspelt target is skipped": Fault(
        ADAPTER, {'"v_proj"': '"v_prj"'}, "delivered", ("`v_prj`", "`lora.targets` was [q_proj]")
    ),
    "the loss mask is dropped": Fault(
        language(NULL, LOOP),
        {"[-100] * len(prompt)": "(prompt if 'null' in run.inputs['train'].name else [-100] * len(prompt))"},
        "matched",
        ("`tokens.supervised`", "and 1 in `treated`", "loss mask"),
    ),
    "the length limit is clipped": Fault(
        language(FASTER, LOOP, max_length=64),
        {'s.get("max_length", 64)': "min(16, s['max_length'])"},
        "delivered",
        ("`tokens.longest` was 16", "64"),
        early=False,
    ),
    "a cached map serves stale rows": Fault(
        language(NULL, LOOP),
        {ENCODED: "list(rows.map(encode, remove_columns=rows.column_names, cache_file_name='.c/x.arrow'))"},
        "delivered",
        ("the very same batches", "stale cache"),
        early=False,
    ),
    "weight decay moves rows whose gradients are zeroed": Fault(
        AWKWARD["rows held still without decay"],
        {"lr=lr)": "lr=lr, weight_decay=0.1)"},
        "healthy",
        ("`0.weight`", "weight decay (0.1)"),
    ),
    "the adapter is frozen": Fault(
        ADAPTER,
        {"arguments = {": "model.requires_grad_(False).lm_head.requires_grad_()\narguments = {"},
        "healthy",
        ("adapter did not move", "still zero"),
    ),
    "a setting is dropped on its way": Fault(
        AWKWARD["label smoothing"],
        {"targets)": "targets, label_smoothing=0 * s.get('soft', 0))"},
        "effective",
        ("`soft`", "no effect"),
        early=False,
    ),
}


def unmatched(edits, *says, twin=RATE, early=True):
    return Fault(twin, edits, "matched", says, early)


def unhealthy(edits, *says, twin=RATE, early=True):
    return Fault(twin, edits, "healthy", says, early)


GROUP = "optimizer.param_groups[0]"
RESCALE = "if arguments['learning_rate'] > 0.02: model.model.model.layers[0].self_attn.q_proj.scale_layer(2)"
STILL = "[{'params': model[0].parameters(), 'lr': 0}, {'params': model[3].parameters()}]"
MASK = "(torch.arange(width) > 3)[:, None]"
OTHERS = {
    "the rate never arrives": Fault(
        RATE, {"lr=lr": "lr=0.01"}, "delivered", ("`optimizer.lr` was 0.01", "0.03")
    ),
    "the rate is overwritten": Fault(
        RATE, after(OPTIMIZER, f"{GROUP}['lr'] /= 10"), "delivered", ("0.001",), False
    ),
    "the batch size never arrives": Fault(
        USUAL["batch size"],
        {'size = s.get("batch_size", 8)': "size = 8"},
        "delivered",
        ("`batch_size` was 8",),
    ),
    "the scheduler is never stepped": Fault(
        USUAL["schedule"], {"scheduler.step()": "pass"}, "delivered", ("`schedule` was constant",), False
    ),
    "the seed is never used": Fault(
        RATE, {SEED: "torch.manual_seed(0)"}, "effective", ("same run twice",), False
    ),
    "a hand-written shuffle ignores the seed": Fault(
        plain(epochs=1), after(BUILT, "torch.manual_seed(0)"), "effective", ("`order`",), False
    ),
    "draws ignore the seed": Fault(
        plain(source="draws"), after(BUILT, "torch.manual_seed(0)"), "effective", ("`order`",), False
    ),
    "a few draws from many rows ignore the seed": Fault(
        plain(source="draws", rows=9000), after(BUILT, "torch.manual_seed(0)"), "effective", ("`order`",)
    ),
    "a switch does not excuse what its name hints at": unmatched(
        {SEED: f"if not s.get('late_seed'): {SEED}"} | after(BUILT, SEED),
        "`init`",
        twin=plain(treat(lr=0.03, late_seed=True)),
    ),
    "one group has no rate": unmatched(
        after(OPTIMIZER, treated(f"optimizer = kind({STILL}, lr=lr)")),
        "`trainable`",
    ),
    "the rate drops late in one arm": unmatched(
        after(STEP, treated(f"{GROUP}['lr'] = lr / (1 + (step == 20))")), "`schedule`", early=False
    ),
    "other epochs hide another schedule": unmatched(
        {"if scheduler:": "if epochs == 3:"},
        "`schedule`",
        twin=plain(treat(epochs=5), {'s.get("schedule") == "cosine"': "True"}),
        early=False,
    ),
    "another batch size hides fewer rows": unmatched(
        after(SEED, "if s['batch_size'] > 8: x, y = x[:48], y[:48]"),
        "`data`",
        twin=plain(treat(batch_size=16), batch_size=8),
        early=False,
    ),
    "another rate hides another floor": unmatched(
        {"(optimizer, total)": "(optimizer, total, eta_min=0 if lr > 0.02 else 2e-3)"},
        "`schedule`",
        twin=plain(schedule="cosine"),
        early=False,
    ),
    "both rates are overwritten with one": unmatched(
        after(STEP, f"if step == 10: {GROUP}['lr'] = 1e-3"), "`schedule`", early=False
    ),
    "a layer is frozen halfway": unmatched(
        after(STEP, treated("model[0].requires_grad_(step < 10)")), "`frozen.later`", early=False
    ),
    "the optimizer is rebuilt each epoch": unmatched(
        after("model.train()", treated(OPTIMIZER)), "`optimizer.restarted`", early=False
    ),
    "dropout is raised halfway": unmatched(
        after(STEP, treated("model[2].p = 0.5 * (step > 10)")), "`model.dropout`", early=False
    ),
    "one arm takes a softmax twice": unmatched(
        after(LOSS, treated(LOSS.replace("s),", "s).softmax(-1),"))), "softmax twice"
    ),
    "one arm weighs its classes": unmatched(
        after(LOSS, treated(LOSS.replace("targets", "targets, torch.tensor([1.0, 5, 1])"))), "class weights"
    ),
    "another batch size hides fewer epochs": unmatched(
        {"range(epochs)": "range(epochs if s['batch_size'] == 8 else 1)"},
        "`optimizer.steps`",
        twin=USUAL["batch size"],
        early=False,
    ),
    "another batch size hides other data": unmatched(
        {"manual_seed(0)": "manual_seed(s['batch_size'])"}, "`data`", twin=USUAL["batch size"], early=False
    ),
    "another rank brings another scale": unmatched(
        {"2 * rank": "8"}, "`lora.scale` is 2 ", twin=USUAL["rank, PEFT in a loop"]
    ),
    "another rank hides another base": unmatched(
        {"set_seed(run.seed)": "model.lm_head.weight.data *= rank\nset_seed(run.seed)"},
        "`init.frozen`",
        twin=USUAL["rank, PEFT in a loop"],
    ),
    "one arm has other betas": unmatched(after(OPTIMIZER, treated(f"{GROUP}['betas'] = 0.9, 0.9")), "betas"),
    "one arm has weight decay": unmatched(after(OPTIMIZER, treated(f"{GROUP}['weight_decay'] = 1")), "decay"),
    "one arm changes its decay late": unmatched(
        after(STEP, treated(f"{GROUP}['weight_decay'] = 0.01 * (step < 18)")),
        "optimizer.weight_decay",
        early=False,
    ),
    "the rate jumps in every arm": Fault(
        RATE, after(STEP, f"{GROUP}['lr'] = lr * (1 + 9 * (step > 12))"), "delivered", ("was 0.1",), False
    ),
    "an adapter is rescaled during training": unmatched(
        {"optimizer.zero_grad()": f"optimizer.zero_grad()\n{RESCALE}"},
        "`lora.scale`",
        "changed",
        twin=ADAPTER,
    ),
    "one arm clips": unmatched(
        after(BACKWARD, treated("nn.utils.clip_grad_norm_(model.parameters(), 0.5)")),
        "`optimizer.clip`",
        "0.5",
    ),
    "one arm has dropout": unmatched(after(BUILT, treated("model[2].p = 0.5")), "`model.dropout`"),
    "one arm autocasts": unmatched(
        {LOSS: f"with torch.autocast('cpu', enabled=lr > 0.02): {LOSS}"}, "`autocast` is off", "bfloat16"
    ),
    "one arm has another loss": unmatched(
        after(LOSS, treated("loss = F.multi_margin_loss(model(inputs), targets)")), "`loss.type`"
    ),
    "one arm has other labels": unmatched(after(SEED, treated("y = y.roll(1)")), "`data.targets`"),
    "one arm has another order": unmatched(after(BUILT, treated("torch.rand(1)")), "`order`"),
    "one arm leaves a layer out of the optimizer": unmatched(
        after(OPTIMIZER, treated("optimizer = kind(model[3].parameters(), lr=lr)")), "`trainable`", "0.weight"
    ),
    "one arm reads a stray config": unmatched(
        after(SEED, treated("open('study.yaml').read()")), "`config`", "study.yaml"
    ),
    "one seed ends early": unmatched(
        after(STEP, "if run.seed == 2 and step > 9: break"), "`optimizer.steps` is 24 at seed 1", early=False
    ),
    "one seed reads other data": unmatched(
        {"manual_seed(0)": "manual_seed(run.seed // 3)"},
        "at seed 3",
        twin=replace(RATE, seeds=(1, 2, 3)),
        early=False,
    ),
    "a trainer's argument differs": unmatched(
        {'"seed": run.seed,': f'"seed": run.seed, "neftune_noise_alpha": 5 if {RATED} else None,'},
        "`trainer.neftune_noise_alpha`",
        twin=language(FASTER, TRAINER),
    ),
    "the trainer keeps its own seed": Fault(
        language(FASTER, TRAINER), {'"seed": run.seed,': ""}, "effective", ("`order`",)
    ),
    "Lightning accumulates in one arm": unmatched(
        {'s.get("accum", 1)': f"1 + ({RATED})"},
        "`accumulation`",
        twin=Study("frameworks", FASTER, {"lr": 0.01, **LIGHTNING}),
    ),
    "truncation cuts every supervised token": unhealthy(
        {"labels[:limit]": "labels[:3]", "answer)[:limit]": "answer)[:3]"},
        "no supervised token",
        twin=ADAPTER,
    ),
    "a hook zeroes rows that still decay": unhealthy(
        after(BUILT, f"model[0].weight.register_hook(lambda grad: grad * {MASK})"), "`0.weight`"
    ),
    "a frozen layer is written to": unhealthy(
        after(BUILT, "model[0].requires_grad_(False)")
        | after(STEP, "if step > 15: model[0].weight.mul_(0.9)"),
        "frozen weights `0.weight`",
        early=False,
    ),
    "a layer is frozen with its gradient left on": unhealthy(
        {"zero_grad()": "zero_grad(set_to_none=False)"} | after(STEP, "model[0].requires_grad_(step < 5)"),
        "kept a gradient",
        early=False,
    ),
    "the optimizer holds a copy": unhealthy(
        {"kind(model.parameters()": "kind(__import__('copy').deepcopy(model).parameters()"}, "did not move"
    ),
    "the head is replaced after the optimizer is built": unhealthy(
        after(OPTIMIZER, "model[3] = nn.Linear(width, 3)"), "`3.weight`", "Build the optimizer after"
    ),
    "the optimizer never steps": unhealthy({STEP: "pass"}, "never stepped"),
    "gradients are never cleared": unhealthy({"optimizer.zero_grad()": "pass"}, "zero_grad"),
    "gradients are cleared before the step": unhealthy(
        after(BACKWARD, "optimizer.zero_grad()"), "did not move"
    ),
    "evaluation mode is left on": unhealthy(
        {"model.train()": "pass"}, "evaluation mode", twin=plain(dropout=0.1), early=False
    ),
    "one loss is not a number": unhealthy(
        after(LOSS, "loss = loss + (math.nan if step == 11 else 0)"), "backward pass 12", early=False
    ),
    "a metric is infinite": unhealthy(
        {END: 'return {"loss": result, "ppl": math.inf}'}, "`ppl`", early=False
    ),
}
