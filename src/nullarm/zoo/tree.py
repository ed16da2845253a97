"""Sequences merged into a prefix tree, so that what they share is computed once.

The two completions of a pair share their prompt, and all pairs share the chat template's preamble.
"""

from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nullarm.lm import IGNORED

Indices = NDArray[np.int64]
BLOCK_QUERIES = {"cpu": 64, "cuda": 2048}
# Kernels are compiled and cached by shape, so sizes are rounded up to multiples of this.
GRAIN = 16


@dataclass(frozen=True)
class Block:
    """Consecutive queries, with the keys that any of them may see."""

    queries: slice
    keys_K: Tensor
    visible_QK: Tensor


@dataclass(frozen=True)
class Tree:
    """Nodes are in depth-first order, which does not depend on the order of the sequences."""

    tokens_T: Tensor
    positions_T: Tensor
    blocks: list[Block]
    sources_U: Tensor  # Each distinct prediction: the node that makes it,
    targets_U: Tensor  # and the token predicted.
    spread_S: Tensor  # For each supervised token of the sequences, in order, its prediction.

    @classmethod
    def grow(cls, input_ids: Tensor, labels: Tensor, lengths: list[int]) -> "Tree":
        """From sequences laid end to end."""
        tokens, targets = input_ids[0].cpu().numpy(), labels[0].cpu().numpy()
        spans = list(pairwise(accumulate(lengths, initial=0)))
        rows = [tokens[start : stop - 1] for start, stop in spans]  # A last token predicts nothing.
        paths, count = _paths(rows)
        size = -(-count // GRAIN) * GRAIN
        tokens_T, positions_T = np.full(size, tokens[0]), np.zeros(size, np.int64)
        ends_T = np.arange(1, size + 1)  # A node's descendants lie between it and its end.
        for row, path in zip(rows, paths, strict=True):
            tokens_T[path], positions_T[path] = row, np.arange(len(row))
            ends_T[path] = np.maximum(ends_T[path], path[-1] + 1)
        following = np.concatenate([targets[start + 1 : stop] for start, stop in spans])
        supervised, span = following != IGNORED, following.max() + 1
        codes_S = np.concatenate(paths)[supervised] * span + following[supervised]
        codes_U, spread_S = np.unique(codes_S, return_inverse=True)
        device = input_ids.device
        arrays = (tokens_T, positions_T, *np.divmod(codes_U, span), spread_S)
        tensors = [torch.from_numpy(array).to(device) for array in arrays]
        return cls(tensors[0], tensors[1], _blocks(ends_T, device), *tensors[2:])


def _paths(rows: list[Indices]) -> tuple[list[Indices], int]:
    """Each row's nodes. In sorted order, a row shares the most with the one before it."""
    paths = [np.empty(0, np.int64)] * len(rows)
    before, path, count = rows[0][:0], paths[0], 0
    for index in sorted(range(len(rows)), key=lambda index: rows[index].tolist()):
        row = rows[index]
        most = min(len(row), len(before))
        shared = int(np.argmin(np.append(row[:most] == before[:most], False)))
        path = paths[index] = np.concatenate([path[:shared], np.arange(count, count + len(row) - shared)])
        before, count = row, count + len(row) - shared
    return paths, count


def _blocks(ends_T: Indices, device: torch.device) -> list[Block]:
    step, blocks = BLOCK_QUERIES[device.type], []
    for start in range(0, len(ends_T), step):
        stop = min(start + step, len(ends_T))
        keys_K, queries_Q1 = np.flatnonzero(ends_T[:stop] > start), np.arange(start, stop)[:, None]
        visible_QK = (keys_K <= queries_Q1) & (queries_Q1 < ends_T[keys_K])
        spare = -len(keys_K) % GRAIN
        padded = np.pad(keys_K, (0, spare)), np.pad(visible_QK, ((0, 0), (0, spare)))
        blocks.append(Block(slice(start, stop), *(torch.from_numpy(array).to(device) for array in padded)))
    return blocks
