"""What protection adds to a step, and `protect train` against the Hugging Face Trainer.

    python benchmarks/protect_speed.py overhead MODEL TEXT.jsonl...
    python benchmarks/protect_speed.py throughput MODEL TEXT.jsonl... [--only NAME...]

Times are CPU seconds on one thread, so other work on the machine matters little.
"""

import argparse
import json
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time

os.environ["OMP_NUM_THREADS"] = "1"
BATCH, LENGTH = 8, 512

# Each trains the same fp32 MLP weights with fused AdamW on the same rows, without dropout or checkpointing.
PEERS = {
    "padded": {},
    "grouped": {"sampler": "group_by_length"},
    "flattened": {"flatten": True},
    "grouped-2": {"sampler": "group_by_length", "micro": 2},
    "flattened-2": {"flatten": True, "micro": 2},
    "single": {"micro": 1},
    "grouped-2-eager": {"sampler": "group_by_length", "micro": 2, "attention": "eager"},
    "grouped-eager": {"sampler": "group_by_length", "attention": "eager"},
    "single-eager": {"micro": 1, "attention": "eager"},
    "grouped-2-fp32": {"sampler": "group_by_length", "micro": 2, "bf16": False},
}
# nullarm makes glibc keep freed memory, so the peer gets that too.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**31), "MALLOC_TRIM_THRESHOLD_": str(2**32)}


def texts(files):
    from nullarm.lm import read

    rows = [row for file in files for row in read(file)]
    random.Random(0).shuffle(rows)
    return rows


def overhead(args):
    """Steps of 4,096 tokens, with each guard in turn on one model."""
    from nullarm.lm import Encoding, Training, backward_nll, encode, fit, load
    from nullarm.protect import Options
    from nullarm.protect.layout import trained_layers
    from nullarm.protect.training import make_guard

    lm = load(args.model)
    rows = encode(lm, ["\n".join(texts(args.files)[:400])], Encoding(max_length=LENGTH))
    weights = [layer.weight for layer in trained_layers(lm.model, "mlp").values()]
    lm.train_only(weights)
    guards, seconds = {}, {}
    for method in ("none", "crowding", "shield"):
        started = time.process_time()
        guards[method] = make_guard(lm, [], rows[BATCH:], Options(method=method))
        seconds[method] = [time.process_time() - started]
    optimizer = Training().optimizer(weights, 1e-6)
    for _ in range(args.steps + 1):
        for method, guard in guards.items():
            if guard:
                guard.attach(optimizer)
            started = time.process_time()
            fit(optimizer, lambda step: backward_nll(lm, rows[:BATCH]), 1, Training())
            seconds[method].append(time.process_time() - started)
            if guard:
                guard.remove()
    for method, (setup, _, *steps) in seconds.items():
        added = statistics.median(a / b - 1 for a, b in zip(steps, seconds["none"][2:], strict=True))
        print(
            f"{method:10} {statistics.median(steps):6.2f} s a step  {added:+6.1%}  {setup:5.1f} s to set up"
        )


def run_ours(args, rows, out):
    from nullarm import protect

    keep = texts(args.files)[-400:]
    protect.train(args.model, rows, out, keep, method=args.contender, overflow="cut", max_length=LENGTH)


def run_peer(args, rows, out):
    import torch
    import transformers

    options = PEERS[args.contender]
    bf16, micro = options.get("bf16", True), options.get("micro", BATCH)
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(
        args.model,
        dtype=torch.bfloat16 if bf16 else torch.float32,
        attn_implementation=options.get("attention", "sdpa"),
    )
    model.config.use_cache = False
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    for name, weight in model.named_parameters():
        if weight.requires_grad_(".mlp." in name and weight.ndim == 2).requires_grad:
            weight.data = weight.data.float()
    ids = [[*row, tokenizer.eos_token_id][:LENGTH] for row in tokenizer(rows).input_ids]
    arguments = transformers.TrainingArguments(
        out,
        per_device_train_batch_size=micro,
        gradient_accumulation_steps=BATCH // micro,
        num_train_epochs=1,
        bf16=bf16,
        use_cpu=True,
        optim="adamw_torch_fused",
        train_sampling_strategy=options.get("sampler", "random"),
        save_strategy="no",
        disable_tqdm=True,
    )
    flat, padded = transformers.DataCollatorWithFlattening(), transformers.DataCollatorForSeq2Seq(tokenizer)
    data = [{"input_ids": row, "labels": row} for row in ids]
    trainer = transformers.Trainer(model, arguments, flat if options.get("flatten") else padded, data)
    trainer.train()
    trainer.save_model()


def contend(args):
    """One contender in its own process. The clock runs from the end of its first step to its last."""
    import torch
    from torch.optim.optimizer import register_optimizer_step_post_hook

    ends, tokens = [], []

    def count(module, inputs):
        if isinstance(module, torch.nn.Embedding) and module.num_embeddings > 10_000 and ends:
            padding = (inputs[0] == end).sum(1).clamp(min=1) - 1 if len(inputs[0]) > 1 else torch.zeros(1)
            tokens.append(inputs[0].numel() - int(padding.sum()))

    from transformers import AutoTokenizer

    end = AutoTokenizer.from_pretrained(args.model).eos_token_id
    torch.nn.modules.module.register_module_forward_pre_hook(count)
    register_optimizer_step_post_hook(lambda *_: ends.append(time.process_time()))
    with tempfile.TemporaryDirectory() as out:
        rows = texts(args.files)[: BATCH * (args.steps + 1)]
        (run_peer if args.contender in PEERS else run_ours)(args, rows, out)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(json.dumps([sum(tokens) / (ends[-1] - ends[0]), peak, sum(tokens), time.process_time()]))


def throughput(args):
    for name in args.only or ["none", "shield", *PEERS]:
        command = [sys.executable, __file__, "contend", args.model, *args.files, "--contender", name]
        env = os.environ | (ALLOCATOR if name in PEERS and not args.default_allocator else {})
        ran = subprocess.run([*command, "--steps", str(args.steps)], env=env, capture_output=True, text=True)
        if ran.returncode:
            sys.exit(ran.stderr)
        rate, peak, tokens, whole = json.loads(ran.stdout.splitlines()[-1])
        who = f"{'Trainer' if name in PEERS else 'nullarm'} {name}"
        print(
            f"{who:24} {rate:6.0f} tokens/s  {peak:5.2f} GiB  ({tokens} tokens; {whole:.0f} s in all)",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["overhead", "throughput", "contend"])
    parser.add_argument("model")
    parser.add_argument("files", nargs="+")
    parser.add_argument("--steps", type=int, default=5, help="Timed steps, after one to warm up.")
    parser.add_argument("--only", nargs="+", choices=["none", "shield", *PEERS])
    parser.add_argument("--default-allocator", action="store_true", help="Leave the peer's allocator alone.")
    parser.add_argument("--contender", help=argparse.SUPPRESS)
    chosen = parser.parse_args()
    globals()[chosen.what](chosen)
