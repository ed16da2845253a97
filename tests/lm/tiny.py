"""Tiny models of each layout, built from configs, and two made-up tasks for them."""

import json
import random
from functools import cache
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 40}
LAYOUTS = {
    "llama": {**SIZES, "num_key_value_heads": 2, "tie_word_embeddings": True},
    "gpt_neox": SIZES,
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_inner": 40},
    "phi3": SIZES,  # Gate and up are fused.
}
OTHERS = {
    "gpt_bigcode": LAYOUTS["gpt2"],  # GPT-2's names, untransposed.
    "gemma2": {**SIZES, "num_key_value_heads": 2, "head_dim": 8, "final_logit_softcapping": 0.5},
    "mistral": {**SIZES, "num_key_value_heads": 2, "sliding_window": 4},
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4},
    "mixtral": {**SIZES, "num_key_value_heads": 2, "num_local_experts": 2},
    "mamba": {"hidden_size": 16, "num_hidden_layers": 1, "state_size": 2},
}
CHAT = (
    "{% for turn in messages %}<s>{{ turn.role }}\n{{ turn.content }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)


def tokenizer(template=CHAT):
    """One token a byte."""
    symbols = ["<pad>", "<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    core = Tokenizer(models.BPE({symbol: number for number, symbol in enumerate(symbols)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<pad>", bos_token="<s>", eos_token="</s>", chat_template=template
    )


def model(kind="llama", **changes):
    shared = {"vocab_size": 259, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    options = {**shared, "initializer_range": 0.1, "max_position_embeddings": 640, **(LAYOUTS | OTHERS)[kind]}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **options | changes)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@cache
def saved(root: Path, kind="llama", dtype=torch.float32, template=CHAT) -> Path:
    folder = root / f"{kind}-{dtype}-{hash(template)}"
    model(kind).to(dtype).save_pretrained(folder)
    tokenizer(template).save_pretrained(folder)
    return folder


def sums(count, seed=0):
    draw = random.Random(seed)
    pairs = [
        [(draw.randrange(5), draw.randrange(5)) for _ in range(draw.randint(2, 4))] for _ in range(count)
    ]
    return [" ".join(f"{a}+{b}={a + b}" for a, b in row) for row in pairs]


def words(count, seed=0):
    draw = random.Random(seed)
    choices = ["the cat", "a dog", "sat on", "ran to", "my mat"]
    return [" ".join(draw.choices(choices, k=draw.randint(2, 4))) for _ in range(count)]


def jsonl(path: Path, rows) -> Path:
    records = ({"text": row} if isinstance(row, str) else row for row in rows)
    path.write_text("".join(json.dumps(record) + "\n" for record in records), "utf-8")
    return path
