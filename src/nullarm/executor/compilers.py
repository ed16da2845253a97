"""Two compilers, which point at a text's mentions: the source's for two moves, and ours for any number."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from nullarm.errors import InputError
from nullarm.executor.gather import Parse, by_role, counted, normalised
from nullarm.executor.reader import Source
from nullarm.executor.rows import MAX_DEPTH, ROLES

_bce = nn.functional.binary_cross_entropy_with_logits


class Marks(NamedTuple):
    """Where the mentions really are. Only a loss, a score or a gold arm reads these."""

    members_BPT: Tensor
    direction_BK: Tensor


class SlotCompiler(nn.Module):
    """As in the source: bidirectional layers over the base's states, and ten logits a token."""

    def __init__(self, base: int, width: int, layers: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(base), nn.Linear(base, width))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, width // 16, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(layers)
        )
        self.norm = nn.LayerNorm(width)
        self.slots = nn.Linear(width, 10)
        self.direction = nn.Linear(width, 2)

    def forward(self, source: Source) -> tuple[Tensor, Tensor, Tensor]:
        memory_BTW, mask_BT = self.project(source.states_BTD.float()), source.mask_BT
        (_, length, width), device = memory_BTW.shape, memory_BTW.device
        rates_H = 200 ** -torch.linspace(0, 1, width // 2, device=device)
        angles_TH = torch.arange(length, device=device)[:, None] * rates_H
        memory_BTW = memory_BTW + torch.cat([angles_TH.sin(), angles_TH.cos()], -1)
        for layer in self.layers:
            memory_BTW = layer(memory_BTW, src_key_padding_mask=~mask_BT)
        memory_BTW = self.norm(memory_BTW)
        logits_BPT = self.slots(memory_BTW).mT.masked_fill(~mask_BT[:, None], -1e4)
        return memory_BTW, logits_BPT, self.direction(by_role(logits_BPT)[1].softmax(-1) @ memory_BTW)

    def parse(self, source: Source) -> Parse:
        memory_BTW, logits_BPT, direction_BK2 = self(source)
        return Parse(memory_BTW, logits_BPT.softmax(-1), logits_BPT.sigmoid(), direction_BK2.softmax(-1))

    def loss(self, source: Source, marks: Marks) -> Tensor:
        _, logits_BPT, direction_BK2 = self(source)
        inside_BP = logits_BPT.log_softmax(-1).masked_fill(marks.members_BPT == 0, -1e4).logsumexp(-1)
        roles = _bce(logits_BPT.mT[source.mask_BT], marks.members_BPT.mT[source.mask_BT])
        direction = nn.functional.cross_entropy(direction_BK2.mT, marks.direction_BK)
        loss: Tensor = -inside_BP.mean() + direction + 0.5 * roles
        return loss


class _Neighbours(nn.Module):
    """A residual convolution over a token and the two that are `reach` away."""

    def __init__(self, width: int, reach: int) -> None:
        super().__init__()
        self.reach = reach
        self.norm = nn.LayerNorm(width)
        self.mix = nn.Sequential(nn.Linear(3 * width, width), nn.GELU(), nn.Linear(width, width))

    def forward(self, memory_BTW: Tensor, mask_BT: Tensor) -> Tensor:
        here = self.norm(memory_BTW) * mask_BT[..., None]
        padded = nn.functional.pad(here, (0, 0, self.reach, self.reach))
        mixed: Tensor = self.mix(
            torch.cat([padded[:, : here.shape[1]], here, padded[:, 2 * self.reach :]], -1)
        )
        return memory_BTW + mixed


def _best_of_its_kind(ids_BT: Tensor, values_BT: Tensor) -> Tensor:
    """For each token, the highest value that the same token has anywhere in its row."""
    kinds, kind_BT = ids_BT.unique(return_inverse=True)
    best_BV = values_BT.new_zeros(len(ids_BT), len(kinds)).scatter_reduce(1, kind_BT, values_BT, "amax")
    return best_BV.gather(1, kind_BT)[..., None]


class CountingCompiler(nn.Module):
    """Ours: convolutions tag each word with its role, and running sums of the tags number the mentions.

    No layer knows a word's position, so the 64th move is read as the first is. Halfway up, each word is
    told whether its tokens recur among the initial names, which sets a name apart from an unknown verb.
    """

    SHARPNESS = 4  # Of the tags when they are summed. A leak of 0.001 a token would miscount a long text.

    def __init__(self, base: int, width: int, layers: int) -> None:
        super().__init__()
        self.project = nn.Linear(2 * base, width)
        self.lower, self.upper = (
            nn.ModuleList(_Neighbours(width, 2 ** (index % 4)) for index in range(layers // 2))
            for _ in range(2)
        )
        self.listed = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 1))
        self.recurs = nn.Linear(1, width, bias=False)
        self.norm = nn.LayerNorm(width)
        self.tags = nn.Linear(width, 2 * len(ROLES))
        self.direction = nn.Linear(width, 2)

    def forward(self, source: Source) -> tuple[Tensor, Tensor, Tensor]:
        """For each token: a state, logits of being inside and of starting each role, and `listed`."""
        mask_BT1, starts_BT = source.mask_BT[..., None], source.starts_BT
        first_BT = (starts_BT != nn.functional.pad(starts_BT, (1, -1), value=-2)) & source.mask_BT
        word_BT1 = first_BT.cumsum(1)[..., None] - 1
        words_BN = torch.arange(int(word_BT1.max()) + 1, device=word_BT1.device) <= word_BT1[:, -1]

        def by_word(values_BTX: Tensor) -> Tensor:
            sums_BNX = values_BTX.new_zeros(*words_BN.shape, values_BTX.shape[-1])
            return sums_BNX.scatter_add(1, word_BT1.expand_as(values_BTX), values_BTX * mask_BT1)

        def by_token(values_BNX: Tensor) -> Tensor:
            return values_BNX.gather(1, word_BT1.expand(-1, -1, values_BNX.shape[-1]))

        embeddings_BTD = nn.functional.layer_norm(source.embeddings_BTD, source.table_VD.shape[-1:])
        memory_BNW = by_word(self.project(torch.cat([embeddings_BTD, source.states_BTD.float()], -1)))
        for layer in self.lower:
            memory_BNW = layer(memory_BNW, words_BN)
        listed_BT1 = by_token(self.listed(memory_BNW))
        echo_BT1 = _best_of_its_kind(source.ids_BT, (listed_BT1.detach().sigmoid() * mask_BT1)[..., 0])
        memory_BNW = memory_BNW + self.recurs(by_word(echo_BT1) / by_word(mask_BT1.float()).clamp(min=1))
        for layer in self.upper:
            memory_BNW = layer(memory_BNW, words_BN)
        memory_BTW = by_token(self.norm(memory_BNW))
        inside_BTR, starts_BTR = self.tags(memory_BTW).chunk(2, -1)
        logits_BTR = torch.cat([inside_BTR, starts_BTR.masked_fill(~first_BT[..., None], -30)], -1)
        return memory_BTW, logits_BTR, listed_BT1[..., 0]

    def _tags(self, source: Source) -> tuple[Tensor, Tensor]:
        memory_BTW, logits_BTR, _ = self(source)
        return memory_BTW, ((self.SHARPNESS * logits_BTR).sigmoid() * source.mask_BT[..., None]).mT

    def counts(self, source: Source) -> Tensor:
        """How many mentions of each role it finds in each text."""
        return self._tags(source)[1][:, len(ROLES) :].sum(-1)

    def parse(self, source: Source) -> Parse:
        memory_BTW, tags_BRT = self._tags(source)
        inside_BRT, starts_BRT = tags_BRT.chunk(2, 1)
        moves = max(round(starts_BRT[:, 1].sum(-1).max().item()), 1)  # Only the tensors' size.
        if moves > MAX_DEPTH:
            raise InputError(f"A text has {moves:,} moves, and the most is {MAX_DEPTH:,}.")
        roles = zip(inside_BRT.unbind(1), starts_BRT.unbind(1), (3, moves, moves, moves, 1), strict=True)
        members_BPT = torch.cat([counted(*role) for role in roles], 1)
        pointers_BPT = normalised(members_BPT)
        direction_BK2 = (self.SHARPNESS * self.direction(by_role(pointers_BPT)[1] @ memory_BTW)).softmax(-1)
        present_BK1 = by_role(members_BPT)[1].amax(-1, keepdim=True)
        return Parse(memory_BTW, pointers_BPT, members_BPT, direction_BK2 * present_BK1)

    def loss(self, source: Source, marks: Marks) -> Tensor:
        mask_BT, members_BPT = source.mask_BT, marks.members_BPT
        memory_BTW, logits, listed_BT = self(source)
        starts_BPT = members_BPT * (members_BPT.cumsum(-1) == 1)
        tags = torch.stack([role.sum(1) for each in (members_BPT, starts_BPT) for role in by_role(each)], -1)
        direction_BK2 = self.direction(normalised(by_role(members_BPT)[1]) @ memory_BTW)
        return (
            tags.shape[-1] * _bce(logits[mask_BT], tags[mask_BT])
            + _bce(listed_BT[mask_BT], tags[..., 0][mask_BT])
            + 0.2 * nn.functional.cross_entropy(direction_BK2.mT, marks.direction_BK)
        )


Compiler = SlotCompiler | CountingCompiler
COMPILERS: dict[str, type[Compiler]] = {"slots": SlotCompiler, "counting": CountingCompiler}
