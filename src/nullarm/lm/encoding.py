"""Rows to tokens and labels. Of a conversation, only what the assistant says is supervised."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from jinja2 import TemplateError
from pydantic import Field

from nullarm.errors import InputError
from nullarm.lm.config import Config
from nullarm.lm.corpus import Chat, Row
from nullarm.lm.model import LanguageModel
from nullarm.lm.packing import IGNORED, Example

log = logging.getLogger(__name__)
Spans = list[tuple[int, int]]  # Ranges of characters.

# For a base model, whose tokenizer has no template.
PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}{% for turn in messages %}{{ turn.role | capitalize }}: {{ turn.content }}"
    "{{ (eos_token or '') if turn.role == 'assistant' else '\n' }}{% endfor %}"
    "{{ 'Assistant:' if add_generation_prompt }}"
)


class Encoding(Config):
    """A text longer than `max_length` is split into several rows, or cut. A conversation is always cut."""

    max_length: int = Field(512, ge=2)
    overflow: Literal["split", "cut"] = "split"


def render(tokenizer: Any, chat: Chat, *, open_reply: bool = False) -> str:
    """A conversation as the model reads it."""
    template = None if tokenizer.chat_template else PLAIN_TEMPLATE
    try:
        return str(
            tokenizer.apply_chat_template(
                chat, chat_template=template, tokenize=False, add_generation_prompt=open_reply
            )
        )
    except TemplateError as error:
        opening = chat[0]["content"][:50]
        raise InputError(
            f"The model's chat template refuses the row that begins {opening!r}: {error}"
        ) from None


def _replies(tokenizer: Any, chat: Chat, text: str) -> Spans:
    """Where each assistant turn lies in the rendered text, with the token that ends it."""
    spans: Spans = []
    cursor = 0
    for number, turn in enumerate(chat):
        content = turn["content"].strip()
        if turn["role"] == "assistant" and number:
            before = render(tokenizer, chat[:number], open_reply=True)
            through = render(tokenizer, chat[: number + 1]).rstrip()
            if through.startswith(before) and text.startswith(through):
                cursor = len(through)
                spans.append((len(before), cursor))
                continue
        # Some templates rewrite earlier turns, so a prefix of the chat is no prefix of the text.
        content = content if content in text[cursor:] else content.rpartition("</think>")[2].strip()
        if (start := text.find(content, cursor)) < 0:
            continue
        cursor = start + len(content)
        if turn["role"] == "assistant":
            ending = [len(token) for token in tokenizer.all_special_tokens if text.startswith(token, cursor)]
            spans.append((start, cursor + max(ending, default=0)))
    return spans


def _tokenise(tokenizer: Any, rows: Sequence[Row]) -> Iterator[tuple[list[int], list[int]]]:
    texts = [row for row in rows if isinstance(row, str)]
    plain = iter(tokenizer(texts, verbose=False)["input_ids"] if texts else [])
    end = [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id]
    for row in rows:
        if isinstance(row, str):
            tokens = next(plain)
            labels = tokens
        else:
            text = "".join(row) if isinstance(row, tuple) else render(tokenizer, row)
            spans = [(len(row[0]), len(text))] if isinstance(row, tuple) else _replies(tokenizer, row, text)
            encoded = tokenizer(
                text, add_special_tokens=isinstance(row, tuple), return_offsets_mapping=True, verbose=False
            )
            tokens = encoded["input_ids"]
            labels = [
                token if any(first < stop and start < last for start, stop in spans) else IGNORED
                for token, (first, last) in zip(tokens, encoded["offset_mapping"], strict=True)
            ]
        closing = [] if isinstance(row, list) or tokens[-1:] == end else end
        yield tokens + closing, labels + closing


def encode(
    lm: LanguageModel, rows: Sequence[Row], encoding: Encoding, name: str = "the data"
) -> list[Example]:
    """The rows that have something to predict. What is cut or left out is logged."""
    limit = min(encoding.max_length, lm.context)
    if not lm.tokenizer.chat_template and any(isinstance(row, list) for row in rows):
        log.warning(
            "The model has no chat template, so %s is written as `User: ...`, `Assistant: ...`.", name
        )
    known = lm.model.get_input_embeddings().weight.shape[0]
    examples: list[Example] = []
    cut = empty = 0
    for first in range(0, len(rows), 1024):
        some_rows = rows[first : first + 1024]
        for row, (tokens, labels) in zip(some_rows, _tokenise(lm.tokenizer, some_rows), strict=True):
            if max(tokens, default=0) >= known:
                raise InputError(
                    f"Token {max(tokens)} of {name} is beyond the model's {known} embeddings. "
                    "Use the tokenizer that the model was trained with."
                )
            whole = isinstance(row, str) and encoding.overflow == "split"
            cut += not whole and len(tokens) > limit
            # Windows share one token, so that every token but the first is predicted once.
            starts = range(0, len(tokens) - 1, limit - 1) if whole else [0]
            windows = [Example(tokens[at : at + limit], labels[at : at + limit]) for at in starts]
            useful = [window for window in windows if window.supervised]
            empty += not useful
            examples += useful
    if not examples:
        raise InputError(
            f"No row of {name} has a token to predict within its first {limit}. "
            "A conversation needs an assistant turn; if the prompts are long, raise `--max-length`."
        )
    if cut:
        log.warning("%d of %d rows of %s were cut at %d tokens.", cut, len(rows), name, limit)
    if empty:
        log.warning("%d of %d rows of %s have no token to predict and are left out.", empty, len(rows), name)
    return examples


def digest(examples: Sequence[Example]) -> str:
    """A short hash of the tokens and labels, in order."""
    hashed = hashlib.sha256()
    for example in examples:
        hashed.update(np.array([len(example.tokens), *example.tokens, *example.labels], "<i8").tobytes())
    return hashed.hexdigest()[:16]
