"""Where batches came from, and whether their order was meant to be random."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from .batches import Batches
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
        self.used: Counter[Source] = Counter()
        self.draws: Counter[int] = Counter()
        self.permutations: set[int] = set()
        self.generator: str | None = None

    @staticmethod
    def describe(loader: Any) -> Source:
        size, sampler = loader.batch_size, _inner(loader)
        for _ in range(8):  # Accelerate and Lightning wrap one sampler in another.
            size = size or getattr(sampler, "batch_size", None)
            shuffled = any(word in type(sampler).__name__ for word in _RANDOM)
            shuffled = shuffled or getattr(sampler, "shuffle", None) is True
            inner = _inner(sampler)
            if shuffled or inner is None:
                break
            sampler = inner
        rows = len(loader.dataset) if hasattr(loader.dataset, "__len__") else None
        known = shuffled or type(sampler).__name__ in ("SequentialSampler", "DistributedSampler")
        return Source(rows, size, shuffled if known else None)

    def drew(self, high: int, size: Sequence[int]) -> None:
        """`torch.randint` was called. Its result looks like row numbers if there are many to choose from."""
        if len(size) == 1 and high >= max(32, 2 * size[0]):
            self.draws[size[0]] += 1

    def consumed(self, source: Source | None) -> None:
        """A backward pass used a batch, which came straight from `source` if that is not None."""
        if self.generator is None:
            self.generator = _generator()
        if source is not None:
            self.used[source] += 1

    def report(self, batches: Batches, updates: int, stopped: bool) -> dict[str, Any]:
        # A trainer may fetch all the batches of an update at once, so only the first looks fresh.
        often = [source for source, count in self.used.most_common(1) if 2 * count >= updates]
        source = often[0] if often else Source(None, None, None)
        return {
            "pool": source.rows,
            "loader": source.batch_size,
            "shuffled": self._by_hand(batches, stopped) if source.shuffled is None else source.shuffled,
            "generator": [self.generator, _generator()],
        }

    def _by_hand(self, batches: Batches, stopped: bool) -> bool:
        head, distinct = batches.head, len(set(batches.head))
        if self.permutations & {distinct, len(head)} or 2 * self.draws[batches.sizes[0]] >= len(
            batches.sizes
        ):
            return True
        if not stopped and distinct == len(head) <= max(self.permutations, default=0):
            return True  # Part of one shuffled epoch.
        return _reshuffled(head, 0.25 if batches.lengths else 0.05)


def _inner(owner: Any) -> Any:
    batches = getattr(owner, "batch_sampler", None)  # Not tested for truth, which would ask for its length.
    return getattr(owner, "sampler", None) if batches is None else batches


def _generator() -> str:
    return fingerprint(torch().get_rng_state())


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
