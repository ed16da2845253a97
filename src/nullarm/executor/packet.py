"""The deletion boundary: all that an executor is given of a text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import final

import torch
from torch import Tensor, nn

MOVE_FIELDS = ("operation", "entity", "amount", "direction")


@final
@dataclass(frozen=True, slots=True)
class Packet:
    """A fixed number of vectors for each of B rows and K moves, and no axis that runs over tokens.

    It takes floating-point tensors of these shapes and no others. It keeps detached copies, so neither a
    view nor an autograd graph leads back to the source.
    """

    names: Tensor  # (B, 3, D)
    operation: Tensor  # (B, K, any): the direction's context. Our cell does not read it.
    entity: Tensor  # (B, K, D)
    amount: Tensor  # (B, K, D)
    direction: Tensor  # (B, K, 2): probabilities, which sum to 0 once a row's moves have run out.
    query: Tensor  # (B, any)

    def __post_init__(self) -> None:
        for name, tensor in dict(self).items():
            if type(tensor) is not Tensor or not tensor.is_floating_point():
                raise TypeError(f"A packet's `{name}` must be a tensor of real numbers, never ids or a mask.")
            object.__setattr__(self, name, tensor.detach().clone(memory_format=torch.contiguous_format))
        shapes = {name: tuple(tensor.shape) for name, tensor in dict(self).items()}
        rows, width = len(self.names), self.names.shape[-1]
        moves = (rows, *shapes["direction"][1:2])
        if shapes != {
            "names": (rows, 3, width),
            "operation": (*moves, self.operation.shape[-1]),
            "entity": (*moves, width),
            "amount": (*moves, width),
            "direction": (*moves, 2),
            "query": (rows, self.query.shape[-1]),
        }:
            raise ValueError(f"A packet holds three names, one query and four vectors a move, not {shapes}.")
        if (self.direction < 0).any() or (self.direction.sum(-1) > 1.01).any():
            raise ValueError("A packet's `direction` holds probabilities, not logits.")

    def keys(self) -> list[str]:
        """With `__getitem__`, this lets `dict(packet)` work, and the probe witness what an executor got."""
        return [field.name for field in fields(self)]

    def __getitem__(self, name: str) -> Tensor:
        tensor: Tensor = getattr(self, name)
        return tensor

    def first(self, moves: int) -> "Packet":
        return replace(self, **{name: self[name][:, :moves] for name in MOVE_FIELDS})

    def map(self, change: Callable[[Tensor], Tensor]) -> "Packet":
        return Packet(**{name: change(tensor) for name, tensor in dict(self).items()})

    def borrowing(self, names: Sequence[str], donors_B: Tensor) -> "Packet":
        """Each row with these fields of its donor's."""
        return replace(self, **{name: self[name][donors_B] for name in names})

    @staticmethod
    def joined(packets: Sequence["Packet"]) -> "Packet":
        moves = max(packet.direction.shape[1] for packet in packets)

        def join(name: str) -> Tensor:
            parts = [packet[name] for packet in packets]
            if name in MOVE_FIELDS:
                parts = [nn.functional.pad(part, (0, 0, 0, moves - part.shape[1])) for part in parts]
            return torch.cat(parts)

        return Packet(**{field.name: join(field.name) for field in fields(Packet)})
