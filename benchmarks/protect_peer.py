"""The Hugging Face Trainer, set up to do what `protect train --method none` does: load, train and save.

    python benchmarks/protect_peer.py MODEL TEXT.jsonl OUT [--setting single-eager]

It trains the same fp32 MLP weights with fused AdamW, without dropout or checkpointing. The rest are bf16.
"""

import argparse
import json
from pathlib import Path

BATCH, LENGTH = 8, 512


def trainer(name, rows, out, setting="single-eager", batch=BATCH, length=LENGTH):
    """A setting is words joined by hyphens, such as `grouped-2-eager`.

    `padded`, `grouped` (by length) or `flattened` says how rows are batched, and a number how many go in a
    pass (`single` is one). `eager` replaces SDPA, `fp32` autocast, and `compiled` adds `torch.compile`.
    `cudnn` lets SDPA use that library.
    """
    import torch
    import transformers

    from nullarm.lm.loading import reuse_freed_memory

    reuse_freed_memory()  # As nullarm does for itself.
    words = setting.replace("single", "1").split("-")
    torch.backends.cuda.enable_cudnn_sdp("cudnn" in words)  # It makes a new plan for every new length.
    bf16, micro = "fp32" not in words, next((int(word) for word in words if word.isdigit()), batch)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(
        name,
        dtype=torch.bfloat16 if bf16 else torch.float32,
        attn_implementation="eager" if "eager" in words else "sdpa",
    )
    model.config.use_cache = False
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    for path, weight in model.named_parameters():
        if weight.requires_grad_(".mlp." in path and weight.ndim == 2).requires_grad:
            weight.data = weight.data.float()
    arguments = transformers.TrainingArguments(
        out,
        per_device_train_batch_size=micro,
        gradient_accumulation_steps=batch // micro,
        num_train_epochs=1,
        bf16=bf16,
        use_cpu=not torch.cuda.is_available(),
        optim="adamw_torch_fused",
        train_sampling_strategy="group_by_length" if "grouped" in words else "random",
        torch_compile="compiled" in words,
        logging_strategy="no",
        logging_nan_inf_filter=False,
        save_strategy="no",
        disable_tqdm=True,
    )
    padding = transformers.DataCollatorForSeq2Seq(tokenizer, pad_to_multiple_of=8 if micro > 1 else None)
    collator = transformers.DataCollatorWithFlattening() if "flattened" in words else padding
    ids = [[*row, tokenizer.eos_token_id][:length] for row in tokenizer(rows).input_ids]
    data = [{"input_ids": row, "labels": row} for row in ids]
    made = transformers.Trainer(model, arguments, collator, data, processing_class=tokenizer)
    made.remove_callback(transformers.PrinterCallback)
    return made


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("data", type=Path, help='One {"text": ...} a line. Long rows are cut.')
    parser.add_argument("out")
    parser.add_argument("--setting", default="single-eager", help=trainer.__doc__)
    parser.add_argument("--batch-size", type=int, default=BATCH)
    parser.add_argument("--max-length", type=int, default=LENGTH)
    args = parser.parse_args()
    with args.data.open(encoding="utf-8") as lines:
        texts = [json.loads(line)["text"] for line in lines]
    peer = trainer(args.model, texts, args.out, args.setting, args.batch_size, args.max_length)
    peer.train()
    peer.save_model()
