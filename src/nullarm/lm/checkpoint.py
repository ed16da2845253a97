"""The state of an unfinished run, in one safetensors file that is replaced atomically."""

import json
import logging
import time
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from nullarm.errors import InputError, check_format

log = logging.getLogger(__name__)
FORMAT = 1
DEFAULT_SECONDS = 600


def parameters(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


class Checkpoint:
    """Saves every `every` steps, or else every ten minutes. Only a run with the same `recipe` may resume."""

    def __init__(self, path: Path, recipe: dict[str, Any], every: int | None = None) -> None:
        self.path = path
        self.recipe = json.loads(json.dumps(recipe))
        self.every = every
        self._saved = time.monotonic()
        self._losses = self._read_header() if path.exists() else []

    def _read_header(self) -> list[float]:
        try:
            with safe_open(self.path, "pt") as file:
                check_format(self.path, int((file.metadata() or {}).get("format", 1)), FORMAT)
                recipe, losses = (json.loads(file.metadata()[key]) for key in ("recipe", "losses"))
        except (SafetensorError, KeyError, TypeError, ValueError):
            raise InputError(f"{self.path} is not a readable checkpoint. Delete it to start again.") from None
        changes = [
            f"`{name}` was {recipe.get(name)} and is now {self.recipe.get(name)}"
            for name in sorted(recipe | self.recipe)
            if recipe.get(name) != self.recipe.get(name)
        ]
        if changes:
            raise InputError(
                f"{self.path} belongs to another run: {'; '.join(changes)}. "
                "Repeat that run's options to resume it, or choose another output folder."
            )
        return list(losses)

    def is_due(self, steps_done: int) -> bool:
        if self.every:
            return steps_done % self.every == 0
        return time.monotonic() - self._saved > DEFAULT_SECONDS

    def save(self, optimizer: torch.optim.Optimizer, losses: list[float]) -> None:
        tensors = {}
        for index, parameter in enumerate(parameters(optimizer)):
            for name, tensor in {"weight": parameter, **optimizer.state[parameter]}.items():
                tensors[f"{index}.{name}"] = tensor.detach().contiguous()
        partial = self.path.with_suffix(".partial")
        partial.parent.mkdir(parents=True, exist_ok=True)
        header = {"format": FORMAT, "recipe": self.recipe, "losses": losses}
        save_file(tensors, partial, {name: json.dumps(value) for name, value in header.items()})
        partial.replace(self.path)
        self._saved = time.monotonic()

    def restore(self, optimizer: torch.optim.Optimizer) -> list[float]:
        """Load the weights and the optimizer's state, if any were saved, and return the losses so far."""
        if not self._losses:
            return []
        state: dict[int, dict[str, torch.Tensor]] = {}
        for key, tensor in load_file(self.path).items():
            index, name = key.split(".", 1)
            state.setdefault(int(index), {})[name] = tensor.clone()
        for number, parameter in enumerate(parameters(optimizer)):
            parameter.data.copy_(state[number].pop("weight"))
        optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
        log.info("resuming after step %d", len(self._losses))
        return list(self._losses)
