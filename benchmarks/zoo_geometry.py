"""`zoo gram` beside the row-by-row formula, and the time of `zoo decompose`.

    python benchmarks/zoo_geometry.py gram --adapters 134 --layers 30   # SmolLM2-135M's shapes; 10 GB of disk
    python benchmarks/zoo_geometry.py gram --adapters 1340 --layers 0   # one module, 576 × 1536
    python benchmarks/zoo_geometry.py decompose --adapters 134

Ours is the whole command in a fresh process, with its start-up and its reading of files. The row-by-row
formula is timed on arrays that are already in memory, in float32, by NumPy and by torch. Each of its rows
costs the same, so `--rows` of them are timed for each shape of module, and scaled. Times are CPU seconds on
one thread.
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

RANK = 64
LAYER = {"q": (576, 576), "k": (192, 576), "v": (192, 576), "o": (576, 576)}
LAYER |= {"gate": (1536, 576), "up": (1536, 576), "down": (576, 1536)}


def command(*words):
    """CPU seconds and peak megabytes."""
    process = subprocess.Popen(
        [sys.executable, "-m", "nullarm", "zoo", *map(str, words)], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"zoo {words[0]} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def factors(adapter, shape, seed=0):
    rng = np.random.default_rng([adapter, *shape, seed])
    return rng.random((RANK, shape[1]), np.float32) - 0.5, rng.random((shape[0], RANK), np.float32) - 0.5


def row_by_row(a_RI, b_RO, rows):
    """G_ij = sum((B_iᵀ B_j) ⊙ (A_i A_jᵀ)), for each i against every j."""
    own = (slice(row * RANK, (row + 1) * RANK) for row in range(rows))
    terms = ((a_RI[i] @ a_RI.T) * (b_RO[i] @ b_RO.T) for i in own)
    return np.array([np.asarray(each.sum(0).reshape(-1, RANK).sum(1)) for each in terms], float)


def write_adapters(folder, count, layers, seed=0):
    """Returns how many modules of each shape an adapter has."""
    modules = {f"layers.{n}.{name}": shape for n in range(layers) for name, shape in LAYER.items()}
    modules = modules or {"down": LAYER["down"]}
    shapes = Counter(modules.values())
    for adapter in range(count):
        (home := folder / f"{adapter:05}").mkdir(parents=True)
        drawn = {shape: factors(adapter, shape, seed) for shape in shapes}
        tensors = {
            f"base_model.model.{module}.lora_{letter}.weight": matrix
            for module, shape in modules.items()
            for letter, matrix in zip("AB", drawn[shape], strict=True)
        }
        save_file(tensors, home / "adapter_model.safetensors")
        (home / "adapter_config.json").write_text(json.dumps({"r": RANK, "lora_alpha": RANK}))
    return shapes


def gram(args, folder):
    shapes = write_adapters(folder / "zoo", args.adapters, args.layers)
    seconds, peak = command("gram", folder / "zoo", "--out", folder / "gram.npz")
    print(f"{args.adapters} adapters, {shapes.total()} modules: {seconds:.1f} s, {peak:.0f} MB", flush=True)

    import torch  # Only now, so that the command above did not start as a copy of a large process.

    rows, spent, expected = min(args.rows, args.adapters), Counter(), 0
    for shape, count in shapes.items():
        drawn = [factors(adapter, shape) for adapter in range(args.adapters)]
        stacks = (
            np.concatenate([a for a, _ in drawn]),
            np.ascontiguousarray(np.hstack([b for _, b in drawn]).T),
        )
        for library, arrays in (("torch", list(map(torch.from_numpy, stacks))), ("NumPy", stacks)):
            row_by_row(*arrays, 1)
            began = time.process_time()
            first_rows = row_by_row(*arrays, rows)
            spent[library] += (time.process_time() - began) * count * args.adapters / rows
        expected += count * first_rows
    for library, total in spent.items():
        print(f"row by row, {library}: {total:.1f} s, which is {total / seconds:.1f} times as long")
    error = abs(np.load(folder / "gram.npz")["gram"][:rows] - expected).max() / expected.max()
    print(f"largest difference, over the largest entry: {error:.1e}")


def write_matrix(folder, count, seed=0):
    """Five factors, and three quarters of the traits labelled, as in the source study."""
    rng = np.random.default_rng(seed)
    labelled, names = round(count * 100 / 134), [f"trait{n}" for n in range(count)]
    factor_N, keyed_N = np.arange(count) % 5, rng.choice([-1, 1], count)
    axes = rng.normal(size=(6, 2000))
    vectors = 0.5 * keyed_N[:, None] * axes[factor_N] + axes[5] + rng.normal(size=(count, 2000))
    np.savez(folder / "gram.npz", names=names, gram=vectors @ vectors.T, margins=rng.random(count))
    rows = (f"{names[n]},factor{factor_N[n]},{keyed_N[n]}\n" for n in range(labelled))
    (folder / "labels.csv").write_text("trait,factor,keyed\n" + "".join(rows))


def decompose(args, folder):
    write_matrix(folder, count := args.adapters)
    for title, extra in (("JSON", []), ("JSON and the page", ["--report", folder / "zoo.html"])):
        seconds, peak = command(
            "decompose", folder / "gram.npz", "--labels", folder / "labels.csv", "--json", *extra
        )
        print(f"{count} adapters, 20,000 permutations, {title}: {seconds:.1f} s, {peak:.0f} MB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["gram", "decompose"])
    parser.add_argument("--adapters", type=int, default=134)
    parser.add_argument("--layers", type=int, default=30)
    parser.add_argument("--rows", type=int, default=16)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        {"gram": gram, "decompose": decompose}[given.what](given, Path(scratch))
