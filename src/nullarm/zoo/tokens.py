"""Pairs to tokens. The completion starts where TRL starts it: where prompt and whole text part ways."""

import logging
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from nullarm.errors import InputError, some
from nullarm.lm import IGNORED, Example, LanguageModel, read, render
from nullarm.zoo.corpus import Pair, Trait
from nullarm.zoo.options import Options

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Preference:
    """Two sequences that share their first `prompt` tokens, and are supervised after them."""

    prompt: int
    chosen: Sequence[int]
    rejected: Sequence[int]

    @property
    def size(self) -> int:
        return len(self.chosen) + len(self.rejected) - self.prompt

    @property
    def supervised(self) -> tuple[int, int]:
        return len(self.chosen) - self.prompt, len(self.rejected) - self.prompt

    def examples(self) -> list[Example]:
        masked = [IGNORED] * self.prompt
        return [Example(row, [*masked, *row[self.prompt :]]) for row in (self.chosen, self.rejected)]


@dataclass(frozen=True)
class Encoded:
    pairs: list[Preference]
    cut: list[int]  # The lines of the pairs that lost their ends.
    dropped: list[int]  # The lines of those that had nothing left.


def text_format(lm: LanguageModel, options: Options) -> str:
    if options.format != "auto":
        return options.format
    return "chat" if lm.tokenizer.chat_template else "plain"


def encode(lm: LanguageModel, trait: Trait, options: Options) -> Encoded:
    limit, plain = min(options.max_length, lm.context), text_format(lm, options) == "plain"
    known = lm.model.get_input_embeddings().weight.shape[0]
    encoded, alike = Encoded([], [], []), []
    for pair, (asked, chosen, rejected) in zip(
        trait.pairs, _tokenise(lm.tokenizer, trait, plain), strict=True
    ):
        place = f"{trait.path}, line {pair.line}"
        if (largest := max(chosen + rejected, default=0)) >= known:
            raise InputError(
                f"{place}: token {largest} is beyond the model's {known} embeddings. "
                "Use the tokenizer that the model was trained with."
            )
        agreed = [a == b == c for a, b, c in zip(asked, chosen, rejected, strict=False)]
        prompt = max(1, [*agreed, False].index(False))  # Nothing predicts a first token.
        if prompt >= min(len(chosen), len(rejected)):
            raise InputError(
                f"{place}: a completion has no token to predict. Fill it in, or remove the pair."
            )
        if prompt >= limit:
            encoded.dropped.append(pair.line)
            continue
        if max(len(chosen), len(rejected)) > limit:
            encoded.cut.append(pair.line)
        if chosen[:limit] == rejected[:limit]:
            alike.append(pair.line)
        encoded.pairs.append(Preference(prompt, array("i", chosen[:limit]), array("i", rejected[:limit])))
    _report(trait, encoded, alike, limit, options)
    return encoded


def _report(trait: Trait, encoded: Encoded, alike: list[int], limit: int, options: Options) -> None:
    def counted(lines: list[int]) -> str:
        plural = "s" * (len(lines) > 1)
        return f"{trait.path}: {len(lines)} of {len(trait.pairs)} pairs (line{plural} {some(lines)})"

    if encoded.dropped:
        cause = f"{counted(encoded.dropped)} are left empty by truncation: the prompt fills {limit} tokens."
        if not options.drop_emptied or not encoded.pairs:
            longer = "Raise `--max-length`" if limit == options.max_length else "Shorten them for this model"
            skip = ", or leave them out on the record with `--drop-emptied`" if encoded.pairs else ""
            raise InputError(f"{cause} {longer}{skip}.")
        log.warning("%s They are left out.", cause)
    if encoded.cut:
        log.warning("%s are truncated to %d tokens.", counted(encoded.cut), limit)
    if alike:
        log.warning("%s have the same tokens in `chosen` and `rejected`, so prefer nothing.", counted(alike))


def _tokenise(tokenizer: Any, trait: Trait, plain: bool) -> Iterator[list[list[int]]]:
    """Many pairs in a call, which the tokenizer spreads over the cores."""
    for first in range(0, len(trait.pairs), 256):
        pairs = trait.pairs[first : first + 256]
        written = [_texts(tokenizer, pair, plain, f"{trait.path}, line {pair.line}") for pair in pairs]
        for bare, alike in groupby(written, lambda entry: entry[1]):
            texts = [text for three, _ in alike for text in three]
            rows = tokenizer(texts, add_special_tokens=bare, return_attention_mask=False, verbose=False)
            yield from (rows["input_ids"][at : at + 3] for at in range(0, len(texts), 3))


def _texts(tokenizer: Any, pair: Pair, plain: bool, place: str) -> tuple[list[str], bool]:
    """The prompt alone and with each completion, and whether they are plain text."""
    replies = (pair.chosen, pair.rejected)
    plain = plain and all(isinstance(part, str) for part in (pair.prompt, *replies))
    shared = {"prompt": pair.prompt, "system": pair.fields.get("system")}
    try:
        chats: list[Any] = read([shared | {"response": reply} for reply in replies])
    except InputError as error:
        raise InputError(f"{place}:{str(error).partition(':')[2]}") from None
    if plain:
        end = tokenizer.eos_token or ""
        texts = [pair.prompt, *(pair.prompt + reply.removesuffix(end) + end for reply in replies)]
    else:
        turns = 1
        while turns < min(map(len, chats)) - 1 and chats[0][turns] == chats[1][turns]:
            turns += 1
        if chats[0][:turns] != chats[1][:turns] or any(chat[turns]["role"] != "assistant" for chat in chats):
            raise InputError(
                f"{place}: `chosen` and `rejected` must answer one prompt, each with an `assistant` turn."
            )
        texts = [render(tokenizer, chats[0][:turns], open_reply=True), *(render(tokenizer, c) for c in chats)]
    return texts, plain
