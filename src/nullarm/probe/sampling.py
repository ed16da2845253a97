"""Where batches came from, and whether their order was meant to be random."""

from collections import Counter
from typing import Any, NamedTuple

from .tensors import fingerprint, torch

_RANDOM = ("Random", "LengthGrouped")


class Source(NamedTuple):
    """A data loader, without a reference to it."""

    rows: int | None
    batch_size: int | None
    shuffled: bool | None


class Sampling:
    def __init__(self) -> None:
        self.latest: Source | None = None
        self.used: Counter[Source | None] = Counter()
        self.permutations: set[int] = set()
        self.generator: str | None = None

    @staticmethod
    def describe(loader: Any) -> Source:
        size, sampler = loader.batch_size, loader.batch_sampler or loader.sampler
        for _ in range(8):  # Accelerate and Lightning wrap one sampler in another.
            size = size or getattr(sampler, "batch_size", None)
            shuffled = any(word in type(sampler).__name__ for word in _RANDOM)
            shuffled = shuffled or getattr(sampler, "shuffle", None) is True
            inner = getattr(sampler, "batch_sampler", None) or getattr(sampler, "sampler", None)
            if shuffled or inner is None:
                break
            sampler = inner
        rows = len(loader.dataset) if hasattr(loader.dataset, "__len__") else None
        known = shuffled or type(sampler).__name__ in ("SequentialSampler", "DistributedSampler")
        return Source(rows, size, shuffled if known else None)

    def consumed(self) -> None:
        """A backward pass used the latest batch."""
        if self.generator is None:
            self.generator = fingerprint(torch().get_rng_state())
        self.used[self.latest] += 1

    def report(self, head: list[int], tokens: bool, generator: str | None) -> dict[str, Any]:
        source = self.used.most_common(1)[0][0] or Source(None, None, None)
        shuffled = source.shuffled
        if shuffled is None:
            whole = len(set(head)) in self.permutations or len(head) in self.permutations
            shuffled = whole or _reshuffled(head, 0.25 if tokens else 0.05)
        return {
            "pool": source.rows,
            "loader": source.batch_size,
            "shuffled": shuffled,
            "generator": [self.generator, generator],
        }


def _reshuffled(rows: list[int], least: float) -> bool:
    """Whether rows came back among new neighbours. `least` is the share of repeats that duplicates exceed."""
    following: dict[int, int] = {}
    repeats = same = 0
    for row, successor in zip(rows, rows[1:], strict=False):  # noqa: RUF007
        if row in following:
            repeats += 1
            same += following[row] == successor
        following[row] = successor
    if repeats < max(4, least * len(rows)) or same >= repeats / 2:
        return False
    periods = (p for p in range(1, len(rows) - 7) if rows[p] == rows[0] and rows[p : p + 8] == rows[:8])
    return not any(rows[period:] == rows[:-period] for period in periods)
