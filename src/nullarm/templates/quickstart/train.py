"""Fine-tunes a small language model with LoRA on the source of Python's standard library."""

import argparse
import json
import sysconfig
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerBase

TRAIN = ["argparse.py", "calendar.py", "configparser.py", "difflib.py", "pprint.py", "statistics.py"]
HELD_OUT = ["fractions.py", "shlex.py", "textwrap.py"]
LENGTH, BATCH_SIZE, STEPS = 64, 4, 24


def load_blocks(tokenizer: PreTrainedTokenizerBase, names: list[str]) -> torch.Tensor:
    library = Path(sysconfig.get_path("stdlib"))
    texts = [(library / name).read_text(encoding="utf-8") for name in names]
    tokens = torch.tensor([token for ids in tokenizer(texts)["input_ids"] for token in ids])
    return tokens[: len(tokens) // LENGTH * LENGTH].view(-1, LENGTH)


@torch.no_grad()
def evaluate(model: torch.nn.Module, blocks: torch.Tensor) -> float:
    model.eval()
    return float(torch.stack([model(input_ids=batch, labels=batch).loss for batch in blocks.split(8)]).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="EleutherAI/pythia-14m")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--lr", type=float, default=2e-6)
    parser.add_argument("--rslora", choices=["true", "false"], default="false")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    train = load_blocks(tokenizer, TRAIN)[::4][: STEPS * BATCH_SIZE]
    held_out = load_blocks(tokenizer, HELD_OUT)[::4][:32]
    base = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    config = LoraConfig(r=64, lora_alpha=128, target_modules="all-linear", use_rslora=args.rslora == "true")
    model = get_peft_model(base, config)
    loss_before = evaluate(model, held_out)

    model.train()
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=args.lr)
    for batch in train[torch.randperm(len(train))].split(BATCH_SIZE):
        model(input_ids=batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    metrics = {"loss_before": loss_before, "loss": evaluate(model, held_out)}
    model.save_pretrained(args.out)
    (args.out / "metrics.json").write_text(json.dumps(metrics))
    print(metrics)


if __name__ == "__main__":
    main()
