"""`zoo train` beside TRL's `DPOTrainer`: pairs a second, peak memory, and bf16's distance from fp32.

    python benchmarks/zoo_train.py sweep      # TRL under each of its settings
    python benchmarks/zoo_train.py speed      # one adapter, on short and long pairs at ranks 8 and 64
    python benchmarks/zoo_train.py study      # the four arms of two traits
    python benchmarks/zoo_train.py fidelity

Every timing is a fresh process on one thread, in CPU seconds, and the two trainers take turns. Loading the
model is timed for neither. TRL's time is `train()` alone; ours includes tokenising and saving as well.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import zoo_peer as peer

# The fastest in `sweep`. TRL also runs with glibc's thresholds raised, which our trainer does for itself.
BEST = {"short": {"micro": 8, "attention": "eager"}, "long": {"micro": 1, "attention": "eager"}}
MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(2**32), "MALLOC_TRIM_THRESHOLD_": str(2**34)}
TRAITS = 2


def our_trainer(rank, **options):
    from nullarm.zoo.training import Options, Trainer

    return Trainer(peer.MODEL, Options(rank=rank, batch_size=peer.BATCH, **options))


def timed(work):
    began = time.process_time()
    work()
    return time.process_time() - began


def time_trl(folder, length, rank, count, study=False, **settings):
    from nullarm import zoo
    from nullarm.zoo.corpus import Corpus

    if not study:
        return timed(peer.trainer(peer.pairs(length, count), rank, **settings).train)
    zoo.build_nulls(write_corpus(folder, length, count, TRAITS), folder / "nulls")
    arms = [folder / "corpus", *(folder / "nulls" / arm for arm in ("shuffled", "permuted", "seed-paired"))]
    traits = [trait for arm in arms for trait in Corpus.read(arm).traits]
    return sum(
        timed(peer.trainer([p.fields for p in trait.pairs], rank, **settings).train) for trait in traits
    )


def time_ours(folder, length, rank, count, study=False):
    from nullarm import zoo
    from nullarm.zoo.corpus import Corpus
    from nullarm.zoo.shelf import Shelf

    def arm(corpus, out, seed=0, like=None):
        trainer = our_trainer(rank, seed=seed)
        return timed(lambda: trainer.fill(Corpus.read(corpus), folder / out, like and Shelf.required(like)))

    seconds = arm(write_corpus(folder, length, count, TRAITS if study else 1), "real")
    if study:
        zoo.build_nulls(folder / "corpus", folder / "nulls")
        for name, seed in (("shuffled", 0), ("permuted", 0), ("seed-paired", 1)):
            seconds += arm(folder / "nulls" / name, name, seed, folder / "real")
    return seconds


def write_corpus(folder, length, count, traits):
    for number in range(traits):
        peer.write(folder / "corpus" / f"trait{number}.jsonl", peer.pairs(length, count, number))
    return folder / "corpus"


def worker(request):
    work = time_trl if request.pop("who") == "trl" else time_ours
    with tempfile.TemporaryDirectory() as folder:
        seconds = work(Path(folder), **request)
    print(json.dumps([seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024]))


def measure(who, **request):
    """CPU seconds and peak megabytes."""
    env = os.environ | {"OMP_NUM_THREADS": "1"} | (MALLOC if who == "trl" else {})
    words = [sys.executable, __file__, "worker", "--request", json.dumps({"who": who, **request})]
    done = subprocess.run(words, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def sweep(args):
    for length, rank in product(args.lengths, args.ranks):
        for micro, attention, autocast in product((1, 2, 4, 8), ("eager", "sdpa"), (True, False)):
            settings = {"micro": micro, "attention": attention, "autocast": autocast}
            seconds, peak = measure("trl", length=length, rank=rank, count=args.pairs, **settings)
            print(
                f"{length}, rank {rank}, {settings}: {args.pairs / seconds:.2f} pairs/s, {peak:.0f} MB",
                flush=True,
            )


def compare(args):
    study = args.what == "study"
    total = args.pairs * (4 * TRAITS if study else 1)
    for length, rank in product(args.lengths, args.ranks):
        shared = {"length": length, "rank": rank, "count": args.pairs, "study": study}
        turns = [
            (measure("ours", **shared), measure("trl", **shared, **BEST[length])) for _ in range(args.repeats)
        ]
        ours, theirs = (
            [statistics.median(x) for x in zip(*runs, strict=True)] for runs in zip(*turns, strict=True)
        )
        print(
            f"{length}, rank {rank}: ours {total / ours[0]:.2f} pairs/s in {ours[1]:.0f} MB, "
            f"TRL {total / theirs[0]:.2f} in {theirs[1]:.0f} MB: {theirs[0] / ours[0]:.2f} times "
            f"(each turn: {', '.join(f'{b[0] / a[0]:.2f}' for a, b in turns)})",
            flush=True,
        )


def fidelity(args):
    """One step's loss and gradient from the same partly trained adapter, against TRL's in fp32."""
    import torch

    from nullarm.zoo import dpo
    from nullarm.zoo.corpus import Trait
    from nullarm.zoo.reference import Reference

    def ours(precision, path, state=None):
        trainer = our_trainer(args.ranks[0], precision=precision, ratio_weight=0, lr=2e-4)
        pairs, tensors = trainer.prepare(Trait.read(path), "")[0].pairs, trainer.policy.adapter.parameters()
        trainer.policy.adapter.reset()
        if state is None:
            dpo.tune(trainer.policy, pairs[peer.BATCH :], trainer.options, Reference())
            return {name: tensor.detach().clone() for name, tensor in tensors.items()}
        for name, tensor in tensors.items():
            tensor.data.copy_(state[name])
        loss, _ = dpo.backward(
            trainer.policy, pairs[: peer.BATCH], trainer.recipe.objective, Reference(), False
        )
        return float(loss), torch.cat([tensors[name].grad.flatten() for name in state])

    def theirs(rows, state, **settings):
        trainer = peer.trainer(rows[: peer.BATCH], args.ranks[0], micro=peer.BATCH, **settings)
        tensors = {name.replace(".default", ""): tensor for name, tensor in trainer.model.named_parameters()}
        for name, tensor in state.items():
            tensors[name].data.copy_(tensor)
        trainer.model = trainer.accelerator.prepare(trainer.model).train()
        loss = trainer.compute_loss(trainer.model, next(iter(trainer.get_train_dataloader())))
        loss.backward()
        return loss.item(), torch.cat([tensors[name].grad.float().flatten() for name in state])

    for length in args.lengths:
        rows = peer.pairs(length, 3 * peer.BATCH)
        if args.data:
            rows = [pair.fields for pair in Trait.read(args.data).pairs[: 3 * peer.BATCH]]
        with tempfile.TemporaryDirectory() as folder:
            path = peer.write(Path(folder, "trait.jsonl"), rows)
            state = ours("bf16", path)
            exact_loss, exact = theirs(rows, state, dtype="float32", autocast=False)
            results = {f"ours, {precision}": ours(precision, path, state) for precision in ("fp32", "bf16")}
        results |= {f"TRL, bf16, {kind}": theirs(rows, state, attention=kind) for kind in ("eager", "sdpa")}
        for name, (loss, gradient) in results.items():
            error = (gradient - exact).norm() / exact.norm()
            print(
                f"{args.data or length}, {name}: loss {loss - exact_loss:+.1e}, gradient {error:.2e}",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["sweep", "speed", "study", "fidelity", "worker"])
    parser.add_argument("--lengths", nargs="+", default=list(peer.LENGTHS), choices=list(peer.LENGTHS))
    parser.add_argument("--ranks", nargs="+", type=int, default=[8, 64])
    parser.add_argument("--pairs", type=int, default=32, help="for each adapter")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--data", type=Path, help="for `fidelity`: a trait's file, in place of random words")
    parser.add_argument("--request", type=json.loads, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.what == "worker":
        worker(given.request)
    else:
        {"sweep": sweep, "fidelity": fidelity}.get(given.what, compare)(given)
