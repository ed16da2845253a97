"""What masks and the shield have in common: they act just before and just after an optimizer's step."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle


class Guard(ABC):
    def __init__(self) -> None:
        self._handles: list[RemovableHandle] = []
        self.removed = False

    @abstractmethod
    def adjust_gradients(self) -> None: ...

    @abstractmethod
    def remember(self) -> None:
        """Note the weights before the step."""

    @abstractmethod
    def correct(self) -> None:
        """Change the step that the optimizer took."""

    def attach(self, optimizer: Any) -> None:
        """Guard every step of this optimizer, and no longer of any other."""
        self.remove()
        self.removed = False
        while hasattr(optimizer, "optimizer"):  # Accelerate and Lightning wrap the real one.
            optimizer = optimizer.optimizer
        self._handles += [
            optimizer.register_step_pre_hook(self._before),
            optimizer.register_step_post_hook(lambda *_: torch.no_grad()(self.correct)()),
        ]

    def remove(self) -> None:
        self.removed = True
        while self._handles:
            self._handles.pop().remove()

    @torch.no_grad()
    def _before(self, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.remember()
        closure = kwargs.get("closure") or (args[1] if len(args) > 1 else None)
        if closure is None:
            self.adjust_gradients()
            return None

        def then_adjust() -> Any:  # The gradients do not exist until the optimizer calls this.
            loss = closure()
            torch.no_grad()(self.adjust_gradients)()
            return loss

        return args[:1], {**kwargs, "closure": then_adjust}
