"""Names and wordings for each split. A hash settles whose each one is, so no seed makes two splits meet."""

import hashlib
import random

from nullarm.executor.wording import WORDS, Wording

SPLITS = ("train", "development", "confirmation")
_SYLLABLES = [onset + vowel for onset in "bdfklmnrstv" for vowel in "aeiou"]
_ENDINGS = ("", "", "", "l", "m", "n", "r", "v")


def split_of(thing: str) -> str:
    """Half of all names and combinations are for training, and a quarter for each other split."""
    return SPLITS[max(hashlib.sha256(thing.encode()).digest()[0] % 4 - 1, 0)]


def draw_wording(chance: random.Random, split: str) -> Wording:
    while split_of((wording := Wording.draw(chance)).combination) != split:
        pass
    return wording


def draw_names(chance: random.Random, split: str, doubles: float) -> tuple[str, str, str]:
    """Three nonsense names. With chance `doubles` they are double, and two have the same parts, swapped."""
    words: list[str] = []
    while len(words) < 3:
        word = "".join(chance.choices(_SYLLABLES, k=chance.choice((1, 2, 2, 2, 3)))) + chance.choice(_ENDINGS)
        if len(word) > 2 and word not in WORDS and word not in words and split_of(word) == split:
            words.append(word)
    if chance.random() < doubles:
        a, b, c = words
        words = chance.sample([f"{a}-{b}", f"{b}-{a}", chance.choice((a, f"{a}-{c}", f"{c}-{b}"))], 3)
    return words[0], words[1], words[2]
