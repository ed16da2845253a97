"""A tiny Llama, trained by TRL, by the Trainer or by a loop. It knows nothing of nullarm."""

import datasets
import torch
from peft import LoraConfig, get_peft_model
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    DataCollatorForSeq2Seq,
    LlamaConfig,
    LlamaForCausalLM,
    PreTrainedTokenizerFast,
    Trainer,
    TrainingArguments,
    set_seed,
)
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer


def pretrained(width):
    words = ["<unk>", "<eos>", "<pad>", *(f"w{index}" for index in range(40))]
    core = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<eos>", pad_token="<pad>")
    sizes = {"hidden_size": width, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return LlamaForCausalLM(LlamaConfig(vocab_size=len(words), pad_token_id=2, **sizes)), tokenizer


def main(run):
    s = run.settings
    model, tokenizer = pretrained(s.get("hidden", 16))
    rows = datasets.Dataset.from_json(str(run.inputs["train"]), cache_dir=".cache")
    rank, limit = s.get("rank", 4), s.get("max_length", 64)
    adapter = {"r": rank, "lora_alpha": 2 * rank, "target_modules": ["q_proj", "v_proj"]}
    adapter |= {"use_rslora": s.get("stabilised", False), "alpha_pattern": s.get("pattern", {})}
    set_seed(run.seed)
    if rank:
        model = get_peft_model(model, LoraConfig(**adapter))
    arguments = {
        "learning_rate": s.get("lr", 0.01),
        "per_device_train_batch_size": s.get("batch_size", 4),
        "gradient_accumulation_steps": s.get("accum", 1),
        "num_train_epochs": s.get("epochs", 1),
        "lr_scheduler_type": s.get("schedule", "linear"),
        "warmup_steps": s.get("warmup", 0),
        "bf16": s.get("precision") == "bf16",
        "seed": run.seed,
    }
    arguments |= {"output_dir": str(run.out), "use_cpu": True, "save_strategy": "no", "disable_tqdm": True}

    def encode(row):
        prompt, answer = tokenizer(row["prompt"]).input_ids, tokenizer(row["chosen"]).input_ids
        labels = [-100] * len(prompt) + answer
        return {"input_ids": (prompt + answer)[:limit], "labels": labels[:limit]}

    collate = DataCollatorForSeq2Seq(tokenizer)
    if s["trainer"] == "dpo":
        objective = {"loss_type": ["sigmoid", "sft"], "loss_weights": [1.0, 0.1], "beta": s.get("beta", 0.1)}
        config = DPOConfig(**arguments, **objective, gradient_checkpointing=False)
        trainer = DPOTrainer(model, args=config, train_dataset=rows, processing_class=tokenizer)
    elif s["trainer"] == "sft":
        rows = rows.rename_column("chosen", "completion").remove_columns("rejected")
        config = SFTConfig(**arguments, max_length=limit)
        trainer = SFTTrainer(model, config, train_dataset=rows, processing_class=tokenizer)
    elif s["trainer"] == "trainer":
        encoded = rows.map(encode, remove_columns=rows.column_names, keep_in_memory=True)
        trainer = Trainer(model, TrainingArguments(**arguments), collate, encoded)
    else:
        return loop(model, [encode(row) for row in rows], collate, arguments)
    return {"loss": trainer.train().training_loss}


def loop(model, rows, collate, arguments):
    optimizer = torch.optim.AdamW(model.parameters(), lr=arguments["learning_rate"])
    size = arguments["per_device_train_batch_size"]
    loader = torch.utils.data.DataLoader(rows, size, shuffle=True, collate_fn=collate)
    for _ in range(arguments["num_train_epochs"]):
        for batch in loader:
            loss = model(**batch).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    return {"loss": loss.item()}
