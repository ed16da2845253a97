"""Executors: a learned cell turns each move into a 3 x 3 transition, and matrix products compose them.

Nothing here knows what left, right or an amount means.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from nullarm.executor.packet import Packet


class Execution(NamedTuple):
    logits_BK33: Tensor  # Each move's transition before Sinkhorn: destinations by sources.
    transitions_BK33: Tensor
    states_BK33: Tensor  # After each move: places by identities.
    location_BK3: Tensor  # Logits: where the moved name stood.
    amount_BK2: Tensor  # Logits.
    query_B3: Tensor  # Logits.
    present_BK: Tensor  # 0 once a row's moves have run out.

    @property
    def answers_BK3(self) -> Tensor:
        """Who stands at the queried place after each move."""
        return torch.einsum("bp,bkpi->bki", self.query_B3.softmax(-1), self.states_BK33)


def sinkhorn(logits_B33: Tensor) -> Tensor:
    """Six rounds of row and column normalisation, in log space."""
    for _ in range(6):
        logits_B33 = logits_B33.log_softmax(-1).log_softmax(-2)
    return logits_B33.exp()


def encoder(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(nn.LayerNorm(inputs), nn.Linear(inputs, width), nn.GELU())


def mlp(inputs: int, *widths: int) -> nn.Sequential:
    layers = [nn.Linear(*sizes) for sizes in zip((inputs, *widths), widths, strict=False)]
    return nn.Sequential(*(module for layer in layers[:-1] for module in (layer, nn.GELU())), layers[-1])


class Executor(nn.Module):
    """`forward(packet)` is the deletion boundary.

    In training mode each move starts from the identity, so no gradient ever comes from two moves composed.
    """

    query: nn.Module

    def forward(self, packet: Packet) -> Execution:
        if not isinstance(packet, Packet):
            raise TypeError("An executor takes a `Packet` and nothing else.")
        identity_B33 = state_B33 = torch.eye(3, device=packet.names.device).expand(len(packet.names), 3, 3)
        present_BK = packet.direction.sum(-1).clamp(max=1)  # Rounding past 1 would make a state negative.
        names_B3W, steps = self.encode(packet.names), []
        for index, present_B in enumerate(present_BK.unbind(1)):
            before_B33 = identity_B33 if self.training else state_B33
            logits_B33, location_B3, amount_B2 = self.move(before_B33, names_B3W, packet, index)
            transition_B33 = torch.lerp(identity_B33, sinkhorn(logits_B33), present_B[:, None, None])
            state_B33 = self.settle(transition_B33 @ before_B33)
            steps.append((logits_B33, transition_B33, state_B33, location_B3, amount_B2))
        logits, transitions, states, location, amount = (
            torch.stack(each, 1) for each in zip(*steps, strict=True)
        )
        return Execution(logits, transitions, states, location, amount, self.query(packet.query), present_BK)

    def encode(self, names_BD: Tensor) -> Tensor:
        raise NotImplementedError

    def move(self, state_B33: Tensor, names_B3W: Tensor, packet: Packet, index: int) -> tuple[Tensor, ...]:
        """Logits of the transition, of the moved name's place and of the amount."""
        raise NotImplementedError

    def settle(self, state_B33: Tensor) -> Tensor:
        return state_B33


class _Cell(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.places = nn.Parameter(torch.randn(3, width) * 0.02)
        self.match = mlp(4 * width, 2 * width, 1)
        self.transition = mlp(6 * width + 5, 2 * width, 2 * width, 9)

    def forward(self, standing_B3W: Tensor, entity_BW: Tensor, rest_BX: Tensor) -> tuple[Tensor, Tensor]:
        entity_B3W = entity_BW[:, None].expand_as(standing_B3W)
        pairs = [standing_B3W, entity_B3W, (standing_B3W - entity_B3W).abs(), standing_B3W * entity_B3W]
        match_B3 = self.match(torch.cat(pairs, -1))[..., 0]
        inputs = [(standing_B3W + self.places).flatten(1), entity_BW, rest_BX, match_B3]
        return self.transition(torch.cat(inputs, -1)).view(-1, 3, 3), match_B3


class PreregisteredExecutor(Executor):
    """The source's cell, which reads every vector of the packet. Untied, each move has its own."""

    def __init__(self, names: int, context: int, width: int, *, tied: bool) -> None:
        super().__init__()
        self.entity, self.amount = encoder(names, width), encoder(names, width)
        self.operation = encoder(context, width)
        self.query = nn.Sequential(encoder(context, width), mlp(width, width, 3))
        self.amounts = nn.Linear(width, 2)
        self.cells = nn.ModuleList(_Cell(width) for _ in range(1 if tied else 2))

    def encode(self, names_BD: Tensor) -> Tensor:
        encoded: Tensor = self.entity(names_BD)
        return encoded

    def move(self, state_B33: Tensor, names_B3W: Tensor, packet: Packet, index: int) -> tuple[Tensor, ...]:
        amount_BW = self.amount(packet.amount[:, index])
        rest_BX = torch.cat(
            [self.operation(packet.operation[:, index]), amount_BW, packet.direction[:, index]], -1
        )
        cell = self.cells[index % len(self.cells)]
        return *cell(state_B33 @ names_B3W, self.encode(packet.entity[:, index]), rest_BX), self.amounts(
            amount_BW
        )


class LocatingExecutor(Executor):
    """Ours: the cell sees seven probabilities, of the moved name's place, the direction and the amount.

    Those look the same from any state, so what it learns from the identity holds after any history.
    """

    def __init__(self, names: int, width: int) -> None:
        super().__init__()
        self.metric = nn.Parameter(torch.ones(names))  # The log of each dimension's weight in a distance.
        self.amounts = nn.Sequential(encoder(names, width), nn.Linear(width, 2))
        self.query = nn.Sequential(encoder(names, width), nn.Linear(width, 3))
        self.cell = mlp(7, width, width, 9)

    def encode(self, names_BD: Tensor) -> Tensor:
        return names_BD * self.metric.exp()

    def move(self, state_B33: Tensor, names_B3W: Tensor, packet: Packet, index: int) -> tuple[Tensor, ...]:
        distance_B3 = (names_B3W - self.encode(packet.entity[:, index, None])).norm(dim=-1)
        location_B3 = (_log(state_B33) + (-distance_B3).log_softmax(-1)[:, None]).logsumexp(-1)
        amount_B2 = self.amounts(packet.amount[:, index])
        seen_B7 = torch.cat([location_B3.softmax(-1), packet.direction[:, index], amount_B2.softmax(-1)], -1)
        return self.cell(seen_B7).view(-1, 3, 3), location_B3, amount_B2

    def settle(self, state_B33: Tensor) -> Tensor:
        """Square the state and make it doubly stochastic again, so that blur dies out and does not add up."""
        return sinkhorn(2 * _log(state_B33))


def _log(probabilities: Tensor) -> Tensor:
    return probabilities.clamp(min=1e-12).log()
