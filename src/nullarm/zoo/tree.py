"""Sequences merged into a prefix tree, so that what they share is computed once.

The two completions of a pair share their prompt, and all pairs share the chat template's preamble.
"""

from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor

from nullarm.lm import IGNORED
from nullarm.lm.forest import GRAIN, Forest, Indices


@dataclass(frozen=True)
class Tree:
    """Nodes are in depth-first order, which does not depend on the order of the sequences."""

    tokens_T: Tensor
    positions_T: Tensor
    forest: Forest
    sources_U: Tensor  # Each distinct prediction: the node that makes it,
    targets_U: Tensor  # and the token predicted.
    spread_S: Tensor  # For each supervised token of the sequences, in order, its prediction.

    @classmethod
    def grow(cls, input_ids: Tensor, labels: Tensor, lengths: list[int]) -> "Tree":
        """From sequences laid end to end."""
        tokens, targets = input_ids[0].cpu().numpy(), labels[0].cpu().numpy()
        spans = list(pairwise(accumulate(lengths, initial=0)))
        rows = [tokens[start : stop - 1] for start, stop in spans]  # A last token predicts nothing.
        paths, leading, count = _paths(rows)
        size = -(-count // GRAIN) * GRAIN
        leading += [np.arange(count, size)] * (size > count)
        tokens_T, positions_T = np.full(size, tokens[0]), np.zeros(size, np.int64)
        for row, path in zip(rows, paths, strict=True):
            tokens_T[path], positions_T[path] = row, np.arange(len(row))
        following = np.concatenate([targets[start + 1 : stop] for start, stop in spans])
        supervised, span = following != IGNORED, following.max() + 1
        codes_S = np.concatenate(paths)[supervised] * span + following[supervised]
        codes_U, spread_S = np.unique(codes_S, return_inverse=True)
        device = input_ids.device
        arrays = (tokens_T, positions_T, *np.divmod(codes_U, span), spread_S)
        tensors = [torch.from_numpy(array).to(device) for array in arrays]
        return cls(tensors[0], tensors[1], Forest(leading, device), *tensors[2:])


def _paths(rows: list[Indices]) -> tuple[list[Indices], list[Indices], int]:
    """Each row's nodes, the paths that lead to new ones, and their count.

    In sorted order, a row shares the most with the one before it.
    """
    paths, leading = [np.empty(0, np.int64)] * len(rows), []
    before, path, count = rows[0][:0], paths[0], 0
    for index in sorted(range(len(rows)), key=lambda index: rows[index].tolist()):
        row = rows[index]
        most = min(len(row), len(before))
        shared = int(np.argmin(np.append(row[:most] == before[:most], False)))
        path = paths[index] = np.concatenate([path[:shared], np.arange(count, count + len(row) - shared)])
        leading += [path] * (shared < len(row))
        before, count = row, count + len(row) - shared
    return paths, leading, count
