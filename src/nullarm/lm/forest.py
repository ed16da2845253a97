"""Which tokens of a pass see which. Packed rows are a forest of chains; shared prefixes make it branch."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Indices = NDArray[np.int64]
BLOCK_QUERIES = 64
# CPU kernels are compiled and cached by shape, so sizes are rounded up to multiples of this.
GRAIN = 16


@dataclass(frozen=True)
class Block:
    """Consecutive queries, with the keys that any of them may see."""

    queries: slice
    keys_K: Tensor
    visible_QK: Tensor


class Forest:
    """Tokens in depth-first order, each of which sees itself and its ancestors. All layers share one.

    A path leads from a root to a leaf. Its last tokens are those that no earlier path holds: its branch.
    """

    def __init__(self, paths: list[Indices], device: torch.device) -> None:
        self.paths, self.device = paths, device
        self.starts = [0, *(int(path[-1]) + 1 for path in paths)]
        self.branches = [stop - start for start, stop in pairwise(self.starts)]
        self.depths = [len(path) for path in paths]
        self._masks: dict[tuple[int, torch.dtype], list[Tensor]] = {}

    @classmethod
    def of_rows(cls, lengths: list[int], device: torch.device) -> "Forest":
        return cls([np.arange(*span) for span in pairwise(accumulate(lengths, initial=0))], device)

    def along_paths(self, x_TGD: Tensor) -> Tensor:
        """Each path's tokens, laid end to end."""
        return x_TGD if self.depths == self.branches else x_TGD.index_select(0, self._tokens_P)

    @cached_property
    def _tokens_P(self) -> Tensor:
        return torch.from_numpy(np.concatenate(self.paths)).to(self.device)

    @cached_property
    def bounds(self) -> tuple[Tensor, Tensor, int, int]:
        """Where each branch and each path starts, and the longest of each, as CUDA's kernels take them."""
        starts = [self.starts, list(accumulate(self.depths, initial=0))]
        branches, paths = torch.tensor(starts, dtype=torch.int32, device=self.device)
        return branches, paths, max(self.branches), max(self.depths)

    @cached_property
    def blocks(self) -> list[Block]:
        ends_T = np.empty(self.starts[-1], np.int64)  # A token's descendants lie between it and its end.
        for path in self.paths:
            ends_T[path] = path[-1] + 1
        blocks = []
        for start in range(0, len(ends_T), BLOCK_QUERIES):
            stop = min(start + BLOCK_QUERIES, len(ends_T))
            keys_K, queries_Q1 = np.flatnonzero(ends_T[:stop] > start), np.arange(start, stop)[:, None]
            visible_QK = (keys_K <= queries_Q1) & (queries_Q1 < ends_T[keys_K])
            spare = -len(keys_K) % GRAIN
            padded = np.pad(keys_K, (0, spare)), np.pad(visible_QK, ((0, 0), (0, spare)))
            blocks.append(Block(slice(start, stop), *map(torch.from_numpy, padded)))
        return blocks

    def masks(self, group: int, dtype: torch.dtype) -> list[Tensor]:
        """What to add to each block's scores, where a query has `group` rows of them."""
        if (group, dtype) not in self._masks:
            masks = (torch.where(block.visible_QK, 0.0, -torch.inf).to(dtype) for block in self.blocks)
            self._masks[group, dtype] = [mask_QK.repeat_interleave(group, 0) for mask_QK in masks]
        return self._masks[group, dtype]
