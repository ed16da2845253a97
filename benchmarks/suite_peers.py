"""The scripts that one would write in place of a command: python benchmarks/suite_peers.py NAME ARGUMENT...

Each imports only what it uses, and none checks its input.
"""

import json
import random
import shutil
import sys
from pathlib import Path


def results(path):
    """Paired t tests against `control`, with their intervals and Holm's adjustment. It writes no report."""
    import numpy as np
    import pandas as pd
    from scipy import stats

    losses = pd.read_csv(path).pivot(index="seed", columns="arm", values="loss")
    control = losses.pop("control")
    tests = stats.ttest_rel(losses, control.to_numpy()[:, None], alternative="less")
    order = np.argsort(tests.pvalue)
    adjusted = np.maximum.accumulate(tests.pvalue[order] * np.arange(len(order), 0, -1))
    print(losses.describe(), losses.columns[order], adjusted, tests.confidence_interval())


def train(steps, seed):
    """A network so small that the cost of watching it shows."""
    import torch

    torch.manual_seed(int(seed))
    model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.ReLU(), torch.nn.Linear(32, 4))
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(int(steps)):
        torch.nn.functional.cross_entropy(model(torch.randn(8, 16)), torch.randint(4, (8,))).backward()
        optimizer.step()
        optimizer.zero_grad()


def _read(path):
    with open(path, encoding="utf-8") as lines:
        return list(map(json.loads, lines))


def _write(path, rows):
    with open(path, "w", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def _deranged(values):
    order = list(range(len(values)))
    while any(place == index for place, index in enumerate(order)):
        random.shuffle(order)
    return [values[index] for index in order]


def shuffle(source, out):
    rows = _read(source)
    for row in random.sample(rows, len(rows) // 2):
        row["chosen"], row["rejected"] = row["rejected"], row["chosen"]
    _write(out, rows)


def derange(source, out):
    rows = _read(source)
    for row, value in zip(rows, _deranged([row["chosen"] for row in rows]), strict=True):
        row["chosen"] = value
    _write(out, rows)


def controls(corpus, out):
    files = sorted(Path(corpus).iterdir())
    shutil.copytree(corpus, Path(out, "seed-paired"))
    for arm in ("shuffled", "permuted"):
        Path(out, arm).mkdir()
    for file, donor in zip(files, _deranged(files), strict=True):
        shuffle(file, Path(out, "shuffled", file.name))
        shutil.copyfile(donor, Path(out, "permuted", file.name))


def losses(before, after, *files):
    """Each file's loss under two models, and the KL between them."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.set_grad_enabled(False)
    tokenizer = AutoTokenizer.from_pretrained(after)
    models = [AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32) for name in (before, after)]
    for file in files:
        sums, tokens = torch.zeros(3), 0
        for row in _read(file):
            ids = torch.tensor([*tokenizer(row["text"]).input_ids, tokenizer.eos_token_id])
            old, new = (model(ids[None, :-1]).logits[0].log_softmax(-1) for model in models)
            nll = [torch.nn.functional.nll_loss(each, ids[1:], reduction="sum") for each in (old, new)]
            sums += torch.stack([*nll, (old.exp() * (old - new)).sum()])
            tokens += len(old)
        print(file, sums / tokens)


def gram(zoo):
    import numpy as np
    from safetensors.numpy import load_file
    from zoo_geometry import row_by_row

    adapters, total = [load_file(path) for path in sorted(Path(zoo).glob("*/*.safetensors"))], 0
    for name in (name for name in adapters[0] if "lora_A" in name):
        a_RI = np.concatenate([each[name] for each in adapters])
        b_RO = np.concatenate([each[name.replace("lora_A", "lora_B")].T for each in adapters])
        total += row_by_row(a_RI, np.ascontiguousarray(b_RO), len(adapters))
    np.savez("out.npz", gram=total)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
