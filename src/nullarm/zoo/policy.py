"""The model under training, as a function from sequences to their supervised tokens' log-probabilities."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nullarm.lm import Example, LanguageModel
from nullarm.lm.head import Head
from nullarm.lm.packing import pack
from nullarm.zoo import llama
from nullarm.zoo.attention import TREE_ATTENTION, Masks
from nullarm.zoo.lora import Adapter
from nullarm.zoo.options import Options
from nullarm.zoo.tree import Tree


class Policy(nn.Module):
    """It takes over `lm`. It is called with whole sequences, which is how the probe then sees them.

    A model that the core cannot pack runs its own forward pass, a sequence at a time.
    """

    def __init__(self, lm: LanguageModel, options: Options) -> None:
        super().__init__()
        self.lm = lm
        self.adapter = Adapter(lm, options)
        if lm.packed:
            lm.model.config._attn_implementation = TREE_ATTENTION
            layer = lm.model.get_output_embeddings()
            self.head = Head(
                layer.weight, layer.bias, torch.float32 if lm.precision == "fp32" else torch.bfloat16
            )
        self.stack = self._checked(llama.Stack(lm, self.adapter)) if llama.suits(lm) else None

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
        hidden_TD = self.stack.hidden(tree) if self.stack else self._own_hidden(tree)
        return self.head.log_probs(hidden_TD[tree.sources_U], tree.targets_U)[tree.spread_S]

    def _own_hidden(self, tree: Tree) -> Tensor:
        places = {"position_ids": tree.positions_T[None], "masks": Masks(tree.blocks)}
        hidden_1TD: Tensor = self.lm.model.base_model(
            input_ids=tree.tokens_T[None], use_cache=False, **places
        )[0]
        return hidden_1TD.squeeze(0)

    def _checked(self, stack: llama.Stack) -> llama.Stack | None:
        """The fast layers, if they compute what this version of `transformers` computes."""
        tokens = self.lm.tokenizer("The ferry left at nine, as it always did.")["input_ids"][:16]
        batch = pack([Example(tokens, tokens)], self.lm.device)
        tree = Tree.grow(batch["input_ids"], batch["labels"], batch["lengths"])
        with self.adapter.disabled():
            ours_TD, own_TD = stack.hidden(tree), self._own_hidden(tree)
        tolerance = 1e-4 if self.lm.precision == "fp32" else 0.05
        return stack if (ours_TD - own_TD).norm() <= tolerance * own_TD.norm() else None
