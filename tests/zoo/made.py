"""Made-up corpora and adapters, and the command line run in this process."""

import json
import random
import sys

import numpy as np
from safetensors.numpy import save_file

from nullarm.cli import main

POLES = {"vowels": ("aei", "ou"), "digits": ("123", "789"), "marks": ("!?.", "+-=")}


def write(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
    return path


def pairs(count, seed=0, liked="abc", disliked="xyz", **fields):
    draw = random.Random(seed)

    def text(letters):
        return "".join(draw.choices(letters, k=draw.randint(3, 9)))

    return [
        {"prompt": f"say {'so ' * (n % 3)}{n}", "chosen": text(liked), "rejected": text(disliked), **fields}
        for n in range(count)
    ]


def corpus(folder, count=6, factors=2, copies=1):
    """A `high` trait prefers its factor's first letters, and a `low` one its second."""
    for factor, poles in list(POLES.items())[:factors]:
        for keyed, pole, letters in (("+", "high", poles), ("-", "low", poles[::-1])):
            for copy in range(copies):
                name = f"{factor}_{pole}_{copy}"
                write(
                    folder / f"{name}.jsonl",
                    pairs(count, name, *letters, trait=name, factor=factor, keyed=keyed),
                )
    return folder


def adapter(folder, factors, **config):
    """A PEFT folder from {module: (A, B)}."""
    folder.mkdir(parents=True)
    tensors = {
        f"base_model.model.{module}.lora_{letter}.weight": np.ascontiguousarray(matrix, np.float32)
        for module, both in factors.items()
        for letter, matrix in zip("AB", both, strict=True)
    }
    save_file(tensors, folder / "adapter_model.safetensors")
    rank = len(next(iter(factors.values()))[0])
    usual = {"peft_type": "LORA", "base_model_name_or_path": "org/base", "r": rank, "lora_alpha": rank}
    (folder / "adapter_config.json").write_text(json.dumps(usual | config))
    return folder


def command(monkeypatch, capsys, *words):
    """The exit code, standard output and standard error."""
    monkeypatch.setattr(sys, "argv", ["nullarm", "zoo", *map(str, words)])
    capsys.readouterr()
    try:
        main()
    except SystemExit as stop:
        return stop.code, *capsys.readouterr()
    raise AssertionError("The command line always exits.")
