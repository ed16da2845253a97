"""TRL's `DPOTrainer`, set up to do what `zoo train` does, and the pairs that the zoo's benchmarks train on.

    python benchmarks/zoo_peer.py CORPUS OUT [--model M] [--rank 64] [--setting 1-eager]

For each `CORPUS/<trait>.jsonl` it loads the model, trains an adapter and saves it in `OUT/<trait>`.
"""

import argparse
import json
import random
import tempfile
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BATCH = 8
# Words in a prompt and in a completion. A word is one token, and the chat template adds 32 to a sequence.
LENGTHS = {"short": ((7, 13), (8, 16)), "long": ((20, 50), (90, 170))}
WORDS = """time year people way day man thing woman life child world school state family student group country
problem hand part place case week company system program question work number night point home water room
mother area money story fact month lot right study book eye job word business issue side kind head house is
was has had does did says goes gets makes knows thinks takes sees comes wants looks uses finds gives tells
the a of to and in that it for on with as at by from but not or good new first last long great little own"""


def pairs(length: str, count: int, seed: int = 0) -> list[dict[str, str]]:
    """Random words, so that pairs share the chat template's preamble and next to nothing else."""
    asked, answered = LENGTHS[length]
    prompts, replies = random.Random(0), random.Random(seed + 1)

    def text(draw: random.Random, bounds: tuple[int, int]) -> str:
        return " ".join(draw.choices(WORDS.split(), k=draw.randint(*bounds)))

    return [
        {
            "prompt": text(prompts, asked),
            "chosen": text(replies, answered),
            "rejected": text(replies, answered),
        }
        for _ in range(count)
    ]


def write(path: Path, rows: list[dict[str, str]]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def trainer(rows, rank, setting="1-eager", batch=BATCH, model=MODEL):
    """Without gradient checkpointing, logging or saving. TRL has no squared log-ratio term.

    A setting is words joined by hyphens. A number is the pairs in a pass, and otherwise a step is one pass.
    `eager` replaces SDPA. Weights are bf16 under autocast; `bare` leaves autocast out, and `fp32` both.
    `cudnn` lets SDPA use that library.
    """
    import torch
    from datasets import Dataset, disable_progress_bars
    from peft import LoraConfig
    from transformers import AutoModelForCausalLM, AutoTokenizer, PrinterCallback
    from trl import DPOConfig, DPOTrainer

    from nullarm.lm.loading import reuse_freed_memory

    reuse_freed_memory()  # As nullarm does for itself.
    disable_progress_bars()
    words = setting.split("-")
    torch.backends.cuda.enable_cudnn_sdp("cudnn" in words)  # It makes a new plan for every new length.
    micro = next((int(word) for word in words if word.isdigit()), batch)
    dtype, attention = "float32" if "fp32" in words else "bfloat16", "eager" if "eager" in words else "sdpa"
    roles = {"prompt": "user", "chosen": "assistant", "rejected": "assistant"}
    chats = [{key: [{"role": role, "content": row[key]}] for key, role in roles.items()} for row in rows]
    settings = {
        "per_device_train_batch_size": micro,
        "gradient_accumulation_steps": batch // micro,
        "loss_type": ["sigmoid", "sft"],
        "loss_weights": [1.0, 0.1],
        "learning_rate": 5e-5,
        "num_train_epochs": 1,
        "gradient_checkpointing": False,
        "bf16": not {"bare", "fp32"} & set(words),
        "use_cpu": not torch.cuda.is_available(),
        "optim": "adamw_torch_fused",
        "logging_nan_inf_filter": False,
        "save_strategy": "no",
        "logging_strategy": "no",
        "report_to": [],
        "disable_tqdm": True,
    }
    made = DPOTrainer(
        AutoModelForCausalLM.from_pretrained(model, dtype=dtype, attn_implementation=attention),
        args=DPOConfig(tempfile.mkdtemp(), **settings),
        train_dataset=Dataset.from_list(chats),
        processing_class=AutoTokenizer.from_pretrained(model),
        peft_config=LoraConfig(
            r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM"
        ),
    )
    made.remove_callback(PrinterCallback)
    return made


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--rank", type=int, default=64)
    parser.add_argument("--batch-size", type=int, default=BATCH)
    parser.add_argument("--setting", default="1-eager", help=trainer.__doc__)
    args = parser.parse_args()
    for path in sorted(args.corpus.glob("*.jsonl")):
        with path.open(encoding="utf-8") as lines:
            peer = trainer(list(map(json.loads, lines)), args.rank, args.setting, args.batch_size, args.model)
        peer.train()
        peer.model.save_pretrained(args.out / path.stem)
