"""The source-retained upper bound: a decoder that keeps the text, and is told whole programs' answers."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from nullarm.executor.cells import Execution, encoder, mlp
from nullarm.executor.gather import by_role

_MOVES, _MENTIONS = 2, 10


class Memory(NamedTuple):
    """Every token of B texts: the compiler's states, the base's input embeddings and the compiler's tags."""

    states_BTW: Tensor
    embeddings_BTD: Tensor
    members_BTP: Tensor  # 0 on padding.

    @staticmethod
    def joined(parts: Sequence["Memory"]) -> "Memory":
        rows = ([row for tensor in tensors for row in tensor] for tensors in zip(*parts, strict=True))
        return Memory(*(nn.utils.rnn.pad_sequence(each, batch_first=True) for each in rows))


class RetainedDecoder(nn.Module):
    """Ten queries through two layers of cross-attention, and a head that gives both moves' results at once.

    The source's one query had to find every mention from the answer alone, and stayed at chance. Here the
    compiler's tags are a prior on attention, and the head is given the likeness of the names that were read.
    """

    def __init__(self, names: int, context: int, width: int) -> None:
        super().__init__()
        self.queries = nn.Parameter(torch.randn(_MENTIONS, width) * 0.02)
        self.ask = nn.ModuleList(nn.Linear(width, context) for _ in range(2))
        self.tell = nn.ModuleList(encoder(context + names, width) for _ in range(2))
        self.brief = nn.Linear(width, 8)
        self.contrast = nn.Parameter(torch.tensor(3.0))
        self.head = mlp(7 * 8 + _MOVES * 3, 2 * width, 2 * width, _MOVES * 23 + 3)

    def forward(self, memory: Memory) -> Execution:
        states_BTW, embeddings_BTD, members_BTP = (tensor.float() for tensor in memory)
        values_BTX = torch.cat(
            [states_BTW, nn.functional.layer_norm(embeddings_BTD, embeddings_BTD.shape[-1:])], -1
        )
        prior_BPT = members_BTP.mT.clamp(min=1e-30).log()
        slots_BPW = self.queries.expand(len(states_BTW), -1, -1)
        for ask, tell in zip(self.ask, self.tell, strict=True):
            attention_BPT = (ask(slots_BPW) @ states_BTW.mT / states_BTW.shape[-1] + prior_BPT).softmax(-1)
            slots_BPW = slots_BPW + tell(attention_BPT @ values_BTX)
        names, _, entities, _, _ = by_role(nn.functional.normalize(attention_BPT @ embeddings_BTD, dim=-1))
        likeness_BK3 = (self.contrast.exp() * entities @ names.mT).softmax(-1)
        output_BX = self.head(
            torch.cat([self.brief(slots_BPW[:, 3:]).flatten(1), likeness_BK3.flatten(1)], -1)
        )
        moves, states, location, amount = output_BX[:, 3:].unflatten(1, (_MOVES, -1)).split([9, 9, 3, 2], -1)
        logits_BK33, states_BK33 = moves.unflatten(-1, (3, 3)), states.unflatten(-1, (3, 3)).softmax(-1)
        present_BK = torch.ones_like(moves[..., 0])
        return Execution(
            logits_BK33, logits_BK33.softmax(-1), states_BK33, location, amount, output_BX[:, :3], present_BK
        )
