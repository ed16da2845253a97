"""The base model's log-probabilities of completions. A sequence has the same ones in every arm."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from nullarm.record.files import sha256
from nullarm.zoo.tokens import Preference


def _keys(pairs: Iterable[Preference]) -> list[str]:
    return [
        hashlib.sha256(np.array([pair.prompt, *row], "<i4").tobytes()).hexdigest()[:32]
        for pair in pairs
        for row in (pair.chosen, pair.rejected)
    ]


def sequences_sha256(pairs: Iterable[Preference]) -> str:
    """The same whichever completion of a pair is preferred."""
    return sha256("".join(sorted(_keys(pairs))).encode())


class Reference:
    def __init__(self, path: Path | None = None) -> None:
        self._known: dict[str, Tensor] = {}
        if path is not None:
            with np.load(path) as saved:
                rows = torch.from_numpy(saved["log_probs"]).split(saved["lengths"].tolist())
                self._known = dict(zip(saved["keys"].tolist(), rows, strict=True))

    def get(self, pairs: Sequence[Preference]) -> Tensor | None:
        rows = [self._known[key] for key in _keys(pairs) if key in self._known]
        return torch.cat(rows) if len(rows) == 2 * len(pairs) else None

    def add(self, pairs: Sequence[Preference], log_probs_S: Tensor) -> None:
        lengths = [length for pair in pairs for length in pair.supervised]
        self._known.update(zip(_keys(pairs), log_probs_S.cpu().split(lengths), strict=True))

    def save(self, path: Path) -> None:
        rows = list(self._known.values())
        lengths = [len(row) for row in rows]
        np.savez(path, keys=list(self._known), lengths=lengths, log_probs=torch.cat(rows).numpy())
