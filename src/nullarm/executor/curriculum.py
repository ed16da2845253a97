"""What our compiler practises on: short programs of the training split, roughened as people's typing is."""

import random
from collections.abc import Iterable

from nullarm.executor.board import DOUBLES, draw_moves, draw_scene, make_row
from nullarm.executor.reader import Reader, Tokens
from nullarm.executor.rows import MAX_DEPTH, Row
from nullarm.executor.splits import draw_names, draw_wording, split_of
from nullarm.executor.wording import WORDS

DEPTHS = (1, 2, 3, 4)
_ORDINARY = 0.3  # The share of rows whose names are words of the base's vocabulary.
_ROUGH, _SLIP = 0.5, 0.04  # In half the rows, other words are each dropped, replaced or added to this often.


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
        names = draw_names(chance, "train", 2 * DOUBLES)
        if chance.random() < _ORDINARY and len(self.names) >= 3:
            a, b, c = chance.sample(self.names, 3)
            names = a, b, c
        # A short program may be numbered as the end of a long one, so that no numeral comes as a surprise.
        scene = draw_scene(
            chance, names, chance.choice((0, 0, chance.randrange(64), chance.randrange(MAX_DEPTH)))
        )
        moves = draw_moves(chance, names, depth)
        return make_row(scene, moves, draw_wording(chance, "train"), chance.randrange(depth + 2))

    def _tokens(self, chance: random.Random, row: Row) -> Tokens:
        clean = self.reader.tokenize(row.text)
        if chance.random() > _ROUGH or not self.fillers:
            return clean
        kept = {place for spans in row.spans.values() for span in spans for place in range(*span)}
        rough, last, drop = Tokens([], []), None, False
        for token, span in zip(clean.ids, clean.spans, strict=True):
            if span != last:
                last, slip = span, int(chance.random() / _SLIP)
                drop = slip < 2 and span[0] not in kept
                within = span[0] in kept and span[0] - 1 in kept
                if (slip == 1 and drop) or (slip == 2 and not within):
                    filler = self.reader.tokenize(chance.choice(self.fillers)).ids
                    rough.ids.extend(filler)
                    rough.spans.extend([(-1, -1)] * len(filler))
            if not drop:
                rough.ids.append(token)
                rough.spans.append(span)
        return rough


def _usable(words: Iterable[str]) -> list[str]:
    return sorted(word for word in set(map(str.lower, words)) - WORDS if split_of(word) == "train")
