"""The model under training, as a function from sequences to their supervised tokens' log-probabilities."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nullarm.lm import Example, LanguageModel
from nullarm.lm.packing import pack
from nullarm.zoo.lora import Adapter
from nullarm.zoo.options import Options
from nullarm.zoo.tree import Tree


class Policy(nn.Module):
    """It adds an adapter to `lm`. It is called with whole sequences, which is how the probe then sees them.

    A model that the core cannot pack runs its own forward pass, a sequence at a time.
    """

    def __init__(self, lm: LanguageModel, options: Options) -> None:
        super().__init__()
        self.lm = lm
        self.adapter = Adapter(lm, options)

    def score(self, examples: Sequence[Example]) -> Tensor:
        log_probs_S: Tensor = self(**pack(examples, self.lm.device))
        return log_probs_S

    def forward(self, input_ids: Tensor, position_ids: Tensor, labels: Tensor, lengths: list[int]) -> Tensor:
        if not self.lm.packed:
            rows = zip(
                *(x.split(lengths, 1) for x in (input_ids, position_ids, labels)), lengths, strict=True
            )
            return torch.cat([self.lm.forward(ids, places, wanted, [n]) for ids, places, wanted, n in rows])
        tree = Tree.grow(input_ids, labels, lengths)
        hidden_TD = self.lm.run(tree.tokens_T, tree.positions_T, tree.forest, self.adapter.project)
        log_probs_U = self.lm.head().log_probs(hidden_TD.index_select(0, tree.sources_U), tree.targets_U)
        return log_probs_U.index_select(0, tree.spread_S)
