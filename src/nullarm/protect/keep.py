"""The keep set: the user's text, or text that the model writes itself."""

import logging
import math
from importlib.resources import files
from itertools import accumulate
from typing import Any

import torch
from pydantic import Field
from transformers import GenerationConfig

from nullarm.lm import Config, Encoding, Example, LanguageModel, Row, Source, draw, encode, read, render

log = logging.getLogger(__name__)
SELF = "self"
REPLY_TOKENS = 112
AT_ONCE = 64


class Keeping(Config):
    keep_tokens: int | None = Field(
        None, ge=16
    )  # For statistics. None: 32 for each unit of the model's width.

    def tokens(self, lm: LanguageModel) -> int:
        width: int = lm.model.get_input_embeddings().weight.shape[1]
        return self.keep_tokens or 32 * width


def is_self(source: Source) -> bool:
    return isinstance(source, str) and source == SELF


def prompts(chat: bool) -> list[str]:
    """What the model is asked, or for a base model, how its documents begin. Both lists are model-written."""
    text = (files("nullarm.protect") / ("prompts.txt" if chat else "openings.txt")).read_text("utf-8")
    return [line.replace("\\n", "\n") for line in text.splitlines() if line and not line.startswith("## ")]


def _continue(model: Any, tokenizer: Any, starts: list[list[int]], room: int) -> list[str]:
    """One sample for each start, from the model's own distribution rather than its shipped settings."""
    ends = model.generation_config.eos_token_id
    ends = [*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id]
    ends = [end for end in ends if end is not None]
    width = max(map(len, starts))
    ids_BT = torch.tensor([[0] * (width - len(start)) + start for start in starts], device=model.device)
    mask_BT = torch.tensor([[0] * (width - len(start)) + [1] * len(start) for start in starts])
    settings = GenerationConfig(
        do_sample=True,
        temperature=1.0,
        top_k=50,
        top_p=1.0,
        repetition_penalty=1.0,
        use_cache=True,
        max_new_tokens=min(REPLY_TOKENS, room - width),
        eos_token_id=ends or None,
        pad_token_id=ends[0] if ends else 0,
    )
    written_BT = model.generate(ids_BT, attention_mask=mask_BT.to(model.device), generation_config=settings)
    return list(
        tokenizer.batch_decode(
            written_BT[:, width:], skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
    )


def write_own(
    lm: LanguageModel, tokens: int, chat: bool | None = None, asked: list[str] | None = None
) -> list[Row]:
    """About `tokens` tokens of the model's own writing. It is the same for every training seed."""
    tokenizer = lm.tokenizer
    chat = bool(tokenizer.chat_template) if chat is None else chat
    asked = asked or prompts(chat)
    rows: list[Row] = []
    written = 0
    log.info("writing about %d tokens to keep", tokens)
    with lm.plain() as model, torch.random.fork_rng([lm.device] if lm.device.type == "cuda" else []):
        torch.manual_seed(0)
        while written < tokens:
            count = min(
                AT_ONCE, math.ceil((tokens - written) / (written / len(rows) if rows else REPLY_TOKENS))
            )
            openings = draw(asked, len(rows), len(rows) + count, seed=0)
            turns = [[{"role": "user", "content": opening}] for opening in openings]
            texts = [render(tokenizer, turn, open_reply=True) for turn in turns] if chat else openings
            starts = [
                ids[-(lm.context // 2) :]
                for ids in tokenizer(texts, add_special_tokens=not chat)["input_ids"]
            ]
            replies = _continue(model, tokenizer, starts, lm.context)
            for opening, turn, reply in zip(openings, turns, replies, strict=True):
                rows.append([*turn, {"role": "assistant", "content": reply}] if chat else opening + reply)
            written += sum(map(len, starts + tokenizer(replies, add_special_tokens=False)["input_ids"]))
    return rows


def keep_rows(source: Source | None) -> list[Row] | None:
    """The user's rows, read before any model is loaded. None stands for the model's own."""
    return None if source is None or is_self(source) else read(source)


def keep_examples(
    lm: LanguageModel, rows: list[Row] | None, keeping: Keeping, encoding: Encoding, more_rows: int = 0
) -> list[Example]:
    """The keep set in a fixed shuffled order, so that any first part is a fair sample.

    Of a large corpus, only enough rows for the statistics and `more_rows` are tokenised.
    """
    enough = max(1024, keeping.tokens(lm) // 4, more_rows)
    if rows and len(rows) > enough:
        rows = draw(rows, 0, enough, seed=0)
    examples = encode(lm, rows or write_own(lm, keeping.tokens(lm)), encoding, "the keep set")
    return draw(examples, 0, len(examples), seed=0)


def first(examples: list[Example], tokens: int) -> list[Example]:
    """The fewest leading rows that hold `tokens` tokens, or all of them."""
    sizes = accumulate(len(example.tokens) for example in examples)
    return examples[: 1 + sum(size < tokens for size in sizes)]
