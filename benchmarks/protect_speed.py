"""What protection adds to a step, and `protect train` against the Hugging Face Trainer.

    python benchmarks/protect_speed.py overhead MODEL TEXT.jsonl...
    python benchmarks/protect_speed.py throughput MODEL TEXT.jsonl... [--against SETTING...]

`turns.py` says what is timed, and `protect_peer.py` what the Trainer's settings mean.
"""

import argparse
import random
import statistics
import tempfile
from functools import partial

import turns
from protect_peer import BATCH, LENGTH, trainer
from torch.optim.optimizer import register_optimizer_step_post_hook

CPU_SETTINGS = ["single", "single-eager", "grouped-2", "grouped-2-eager", "grouped-eager", "flattened-2"]
GPU_SETTINGS = ["padded", "grouped", "grouped-cudnn", "flattened"]


def texts(args):
    from nullarm.lm import read

    rows = [row for file in args.files for row in read(file)]
    random.Random(args.seed).shuffle(rows)
    return rows


def sample(args, batch):
    """Rows in the batches that the Trainer's sampler makes of a large data set, where it sorts 50 at a time.

    Of a few steps' rows it would make far worse ones. As there, the longest batch comes first.
    """
    from transformers import AutoTokenizer

    count, tokenizer = args.warm + args.steps, AutoTokenizer.from_pretrained(args.model)
    among = max(50, count)
    rows = sorted(texts(args)[: among * batch], key=lambda row: -len(tokenizer(row).input_ids))
    first, *others = (int((number + 0.5) * among / count) * batch for number in range(count))
    random.Random(args.seed).shuffle(others)
    return [row for start in (first, *others) for row in rows[start : start + batch]]


def overhead(args):
    """Steps of full rows, with each guard in turn on one model."""
    from nullarm.lm import Encoding, Training, backward_nll, encode, fit, load
    from nullarm.protect import Options
    from nullarm.protect.layout import trained_layers
    from nullarm.protect.training import make_guard

    lm = load(args.model)
    rows = encode(lm, ["\n".join(texts(args)[:1000])], Encoding(max_length=LENGTH))
    weights = [layer.weight for layer in trained_layers(lm.model, "mlp").values()]
    lm.train_only(weights)
    guards = {}
    for method in ("none", "crowding", "shield"):
        started = turns.clock()
        guards[method] = make_guard(lm, [], rows[::-1], Options(method=method))
        print(f"{method}: {turns.clock() - started:.1f} s to set up")
    optimizer = Training().optimizer(weights, 1e-6)
    for batch in args.batch_size:
        step = partial(fit, optimizer, lambda _, n=batch: backward_nll(lm, rows[:n]), 1, Training())
        seconds = {method: [] for method in guards}
        for _ in range(args.warm + args.steps):
            for method, guard in guards.items():
                if guard:
                    guard.attach(optimizer)
                seconds[method].append(turns.timed(step))
                if guard:
                    guard.remove()
        for method, own in seconds.items():
            added = statistics.median(
                [a / b - 1 for a, b in zip(own, seconds["none"], strict=True)][args.warm :]
            )
            median = statistics.median(own[args.warm :])
            print(
                f"  {method:10} {median:7.3f} s a step of {batch * LENGTH} tokens  {added:+6.1%}", flush=True
            )


def seconds_after_warming(args, train):
    ends = []

    def note(*_):  # A GPU is waited for only at the two ends.
        ends.append(turns.clock() if len(ends) + 1 in (args.warm, args.warm + args.steps) else None)

    with register_optimizer_step_post_hook(note):
        train()
    return ends[-1] - ends[args.warm - 1]


def ours(args, rows, batch):
    from nullarm.lm import encode, load
    from nullarm.protect import Options
    from nullarm.protect.training import tune

    options = Options(method="none", overflow="cut", max_length=LENGTH, batch_size=batch)
    lm = load(args.model, options, LENGTH)
    examples = encode(lm, rows, options)
    timed = (row for step in range(args.steps) for row in options.batch(examples, args.warm + step))
    return sum(len(row.tokens) for row in timed) / seconds_after_warming(
        args, lambda: tune(lm, examples, [], options)
    )


def theirs(args, rows, batch, setting):
    with tempfile.TemporaryDirectory() as out:
        peer, lengths = trainer(args.model, rows, out, setting, batch), []
        if "grouped" in setting:  # `sample` has done so.
            peer.args.train_sampling_strategy = "sequential"
        collate = peer.data_collator
        peer.data_collator = lambda some: (
            lengths.extend(len(row["input_ids"]) for row in some) or collate(some)
        )
        seconds = seconds_after_warming(args, peer.train)
    assert len(lengths) == len(rows)
    return sum(lengths[args.warm * batch :]) / seconds


def throughput(args):
    for batch in args.batch_size:
        rows = sample(args, batch)
        contenders = {"nullarm": partial(ours, args, rows, batch)}
        for setting in args.against:
            contenders[f"Trainer, {setting}"] = partial(theirs, args, rows, batch, setting)
        print(f"{args.model}, {batch} rows a step", flush=True)
        turns.compare(contenders, args.repeats, "tokens")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["overhead", "throughput"])
    parser.add_argument("model")
    parser.add_argument("files", nargs="+")
    parser.add_argument("--warm", type=int, default=2, help="Steps before the clock starts; at least one.")
    parser.add_argument("--steps", type=int, default=40 if turns.GPU else 5, help="Timed steps.")
    parser.add_argument("--batch-size", type=int, nargs="+", default=[BATCH])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0, help="Draws the rows.")
    parser.add_argument("--against", nargs="*", default=GPU_SETTINGS if turns.GPU else CPU_SETTINGS)
    chosen = parser.parse_args()
    globals()[chosen.what](chosen)
