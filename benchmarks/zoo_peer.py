"""The pairs that the zoo's benchmarks train on, and TRL's `DPOTrainer` set up to train on them."""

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


def trainer(rows, rank, micro=1, attention="sdpa", autocast=True, dtype="bfloat16", model=MODEL, **arguments):
    """Without gradient checkpointing, logging or saving. TRL has no squared log-ratio term."""
    from datasets import Dataset, disable_progress_bars
    from peft import LoraConfig
    from transformers import AutoModelForCausalLM, AutoTokenizer
    from trl import DPOConfig, DPOTrainer

    disable_progress_bars()
    roles = {"prompt": "user", "chosen": "assistant", "rejected": "assistant"}
    chats = [{key: [{"role": role, "content": row[key]}] for key, role in roles.items()} for row in rows]
    settings = {
        "per_device_train_batch_size": micro,
        "gradient_accumulation_steps": BATCH // micro,
        "loss_type": ["sigmoid", "sft"],
        "loss_weights": [1.0, 0.1],
        "learning_rate": 5e-5,
        "num_train_epochs": 1,
        "gradient_checkpointing": False,
        "bf16": autocast,
        "use_cpu": True,
        "save_strategy": "no",
        "logging_strategy": "no",
        "report_to": [],
        "disable_tqdm": True,
    }
    return DPOTrainer(
        AutoModelForCausalLM.from_pretrained(model, dtype=dtype, attn_implementation=attention),
        args=DPOConfig(tempfile.mkdtemp(), **settings | arguments),
        train_dataset=Dataset.from_list(chats),
        processing_class=AutoTokenizer.from_pretrained(model),
        peft_config=LoraConfig(
            r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM"
        ),
    )
