"""`zoo train` beside TRL's `DPOTrainer`: pairs a second, peak memory, and bf16's distance from fp32.

    python benchmarks/zoo_train.py speed      # one adapter, on short and long pairs at ranks 8 and 64
    python benchmarks/zoo_train.py study      # the four arms of two traits
    python benchmarks/zoo_train.py fidelity

`turns.py` says what is timed, and `zoo_peer.py` what the settings that `--against` takes mean. Loading the
model is timed for neither. TRL's time is `train()` alone; ours includes tokenising and saving as well.
"""

import argparse
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import turns
import zoo_peer as peer

BEST = {"short": "sdpa", "long": "sdpa"} if turns.GPU else {"short": "8-eager", "long": "1-eager"}
TRAITS = 2


def our_trainer(args, rank, **options):
    from nullarm.zoo.training import Options, Trainer

    return Trainer(args.model, Options(rank=rank, batch_size=args.batch_size, **options))


def write_arms(args, length, folder):
    """Each arm's corpus, with the seed that it is trained from."""
    from nullarm import zoo
    from nullarm.zoo.corpus import Corpus

    study = args.what == "study"
    for number in range(TRAITS if study else 1):
        peer.write(folder / "real" / f"trait{number}.jsonl", peer.pairs(length, args.pairs, number))
    if study:
        zoo.build_nulls(folder / "real", folder / "nulls")
    arms = {"real": 0} | ({"nulls/shuffled": 0, "nulls/permuted": 0, "nulls/seed-paired": 1} if study else {})
    return [(Corpus.read(folder / arm), seed) for arm, seed in arms.items()]


def theirs(args, arms, rank, setting):
    def make(pairs):
        return peer.trainer([pair.fields for pair in pairs], rank, setting, args.batch_size, args.model)

    traits = [trait for corpus, _ in arms for trait in corpus.traits]
    if turns.GPU:  # A process loads each kernel on its first use.
        make(traits[0].pairs[: args.batch_size]).train()
    return args.pairs * len(traits) / sum(turns.timed(make(trait.pairs).train) for trait in traits)


def ours(args, arms, rank):
    from nullarm.zoo.shelf import Shelf

    seconds = []
    with tempfile.TemporaryDirectory() as out:
        if turns.GPU:
            our_trainer(args, rank, steps=1).fill(arms[0][0], Path(out, "warm"))
        for number, (corpus, seed) in enumerate(arms):
            like = Shelf.required(Path(out, "0")) if number else None
            seconds.append(
                turns.timed(
                    partial(our_trainer(args, rank, seed=seed).fill, corpus, Path(out, str(number)), like)
                )
            )
    return args.pairs * sum(len(corpus.traits) for corpus, _ in arms) / sum(seconds)


def compare(args):
    for length, rank in product(args.lengths, args.ranks):
        with tempfile.TemporaryDirectory() as folder:
            arms = write_arms(args, length, Path(folder))
            contenders = {"nullarm": partial(ours, args, arms, rank)}
            for setting in [BEST[length]] if args.against is None else args.against:
                contenders[f"TRL, {setting}"] = partial(theirs, args, arms, rank, setting)
            print(f"{args.model}, {length} pairs, rank {rank}, {args.batch_size} pairs a step", flush=True)
            turns.compare(contenders, args.repeats, "pairs")


def fidelity(args):
    """One step's loss and gradient from the same partly trained adapter, against TRL's in fp32."""
    import torch

    from nullarm.zoo import dpo
    from nullarm.zoo.corpus import Trait
    from nullarm.zoo.reference import Reference

    def ours(precision, path, state=None):
        trainer = our_trainer(args, args.ranks[0], precision=precision, ratio_weight=0, lr=2e-4)
        pairs, tensors = trainer.prepare(Trait.read(path), "")[0].pairs, trainer.policy.adapter.parameters()
        trainer.policy.adapter.reset()
        if state is None:
            dpo.tune(trainer.policy, pairs[args.batch_size :], trainer.options, Reference())
            return {name: tensor.detach().clone() for name, tensor in tensors.items()}
        for name, tensor in tensors.items():
            tensor.data.copy_(state[name])
        loss, _ = dpo.backward(
            trainer.policy, pairs[: args.batch_size], trainer.recipe.objective, Reference(), False
        )
        return float(loss), torch.cat([tensors[name].grad.flatten() for name in state])

    def theirs(rows, state, setting):
        trainer = peer.trainer(rows[: args.batch_size], args.ranks[0], setting, args.batch_size, args.model)
        tensors = {name.replace(".default", ""): tensor for name, tensor in trainer.model.named_parameters()}
        for name, tensor in state.items():
            tensors[name].data.copy_(tensor)
        trainer.model = trainer.accelerator.prepare(trainer.model).train()
        loss = trainer.compute_loss(trainer.model, next(iter(trainer.get_train_dataloader())))
        loss.backward()
        return loss.item(), torch.cat([tensors[name].grad.float().flatten() for name in state])

    for length in args.lengths:
        rows = peer.pairs(length, 3 * args.batch_size)
        if args.data:
            rows = [pair.fields for pair in Trait.read(args.data).pairs[: 3 * args.batch_size]]
        with tempfile.TemporaryDirectory() as folder:
            path = peer.write(Path(folder, "trait.jsonl"), rows)
            state = ours("bf16", path)
            exact_loss, exact = theirs(rows, state, "fp32")
            results = {f"ours, {precision}": ours(precision, path, state) for precision in ("fp32", "bf16")}
        results |= {f"TRL, bf16, {kind}": theirs(rows, state, kind) for kind in ("eager", "sdpa")}
        for name, (loss, gradient) in results.items():
            error = (gradient - exact).norm() / exact.norm()
            print(
                f"{args.data or length}, {name}: loss {loss - exact_loss:+.1e}, gradient {error:.2e}",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["speed", "study", "fidelity"])
    parser.add_argument("--model", default=peer.MODEL)
    parser.add_argument("--batch-size", type=int, default=peer.BATCH)
    parser.add_argument("--against", nargs="*", help="TRL's settings. Default: the fastest that we found.")
    parser.add_argument("--lengths", nargs="+", default=list(peer.LENGTHS), choices=list(peer.LENGTHS))
    parser.add_argument("--ranks", nargs="+", type=int, default=[8, 64])
    parser.add_argument("--pairs", type=int, default=32, help="for each adapter")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--data", type=Path, help="for `fidelity`: a trait's file, in place of random words")
    given = parser.parse_args()
    (fidelity if given.what == "fidelity" else compare)(given)
