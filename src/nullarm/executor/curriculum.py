"""What our compiler practises on: short programs of the training split, roughened as people's typing is."""

import random
from collections.abc import Iterable
from itertools import groupby

from nullarm.executor.board import DOUBLES, draw_moves, draw_scene, make_row
from nullarm.executor.reader import Reader, Tokens
from nullarm.executor.rows import MAX_DEPTH, Row, Span
from nullarm.executor.splits import draw_names, draw_wording, split_of
from nullarm.executor.wording import WORDS

DEPTHS = (1, 2, 3, 4)
_ORDINARY = 0.3  # The share of rows whose names are words of the base's vocabulary.
_JOINERS = "--- '"  # Between the parts of a double name.
_SMALL_WORDS = ("the", "a", "and", "then", "now", "is", "to", "name", "place", "line", ".", ",", ":")
_SLIP = 0.04  # In half the rows, a word that is no mention is dropped this often, and a stray one is added.


class Curriculum:
    def __init__(self, reader: Reader, seed: int) -> None:
        self.reader, self.seed = reader, seed
        tokenizer = reader.lm.tokenizer
        entries = tokenizer.batch_decode(
            [[index] for index in range(len(tokenizer))], clean_up_tokenization_spaces=False
        )
        words = [
            entry[1:] for entry in entries if entry[:1] == " " and entry.isascii() and entry[1:].isalpha()
        ]
        self.names = _usable(word for word in words if word[0].isupper())
        self.fillers = _usable(word for word in words if word.islower())

    def batch(self, step: int, size: int) -> tuple[list[Row], list[Tokens]]:
        """Fresh rows of one depth."""
        chance = random.Random(f"curriculum {self.seed} {step}")
        rows = [self._row(chance, DEPTHS[step % len(DEPTHS)]) for _ in range(size)]
        return rows, [self._tokens(chance, row) for row in rows]

    def _row(self, chance: random.Random, depth: int) -> Row:
        drawn = list(draw_names(chance, "train", 2 * DOUBLES))
        if chance.random() < _ORDINARY and len(self.names) >= 4:
            *drawn, surname = chance.sample(self.names, 4)
            drawn = [f"{name}-{surname}" if chance.random() < 0.15 else name for name in drawn]
        joiner = chance.choice(_JOINERS)
        a, b, c = (name.replace("-", joiner) for name in drawn)
        names = a, b, c
        # A short program may be numbered as the end of a long one, so that no numeral comes as a surprise.
        scene = draw_scene(
            chance, names, chance.choice((0, 0, chance.randrange(64), chance.randrange(MAX_DEPTH)))
        )
        moves = draw_moves(chance, names, depth)
        return make_row(scene, moves, draw_wording(chance, "train"), chance.randrange(depth + 2))

    def _tokens(self, chance: random.Random, row: Row) -> Tokens:
        """Half the rows are clean. The rest have unknown words, and some lose their query or run on."""
        clean = self.reader.tokenize(row.text)
        if chance.random() < 0.5 or not self.fillers:
            return clean
        rough = Tokens([], [])
        mentioned = {place for spans in row.spans.values() for span in spans for place in range(*span)}
        last = max(end for role, spans in row.spans.items() if role != "query" for _, end in spans)
        cut = chance.randrange(last, row.spans["query"][0][0]) if chance.random() < 0.1 else len(row.text)
        unknown = chance.choice((_SLIP, 5 * _SLIP))

        def add(ids: list[int], span: Span | None = None) -> None:
            rough.ids.extend(ids)
            rough.spans.extend(
                [span or (-3 - len(rough.ids), 0)] * len(ids)
            )  # A word of its own, in no span.

        def stray() -> list[int]:
            return self.reader.tokenize(chance.choice(chance.choice((self.fillers, _SMALL_WORDS)))).ids

        for span, tokens in groupby(zip(clean.ids, clean.spans, strict=True), key=lambda token: token[1]):
            ids = [token for token, _ in tokens]
            if span[0] >= cut:
                break
            if span[0] in mentioned:
                add(ids, span)
                continue
            is_word = row.text[span[0]].isalnum()
            if is_word and chance.random() < unknown:
                add(stray())
            elif chance.random() > _SLIP or span[0] - 1 in mentioned:  # A comma after a name stays.
                add(ids, span)
            if chance.random() < _SLIP:
                add(stray())
        for _ in range(chance.choice((0, 0, 0, 2, 6))):
            add(stray())
        return rough


def _usable(words: Iterable[str]) -> list[str]:
    return sorted(word for word in set(map(str.lower, words)) - WORDS if split_of(word) == "train")
