"""Neuron scores, the masks cut from them, and holding masked neurons still."""

import hashlib
import json
import math
import zipfile
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import spearmanr
from torch import Tensor, nn

from nullarm.errors import InputError, check_format
from nullarm.protect.guard import Guard
from nullarm.protect.layout import Block

Mask = dict[str, NDArray[np.bool_]]  # For each MLP, which neurons are protected.
BUDGET = 0.2
FORMAT = 1


@dataclass(frozen=True)
class Scores:
    """For each MLP, one number a neuron. The highest are protected."""

    values: dict[str, NDArray[np.float64]]
    about: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, blocks: list[Block], values: list[Tensor], **about: Any) -> "Scores":
        pairs = zip(blocks, values, strict=True)
        return cls({block.name: value.detach().double().cpu().numpy() for block, value in pairs}, about)

    def mask(self, budget: float | None = None) -> Mask:
        """The top floor(budget × n) of each layer, by default at the budget that it was scored with.

        Ties go to the earlier neuron.
        """
        budget = self.about.get("budget", BUDGET) if budget is None else budget
        mask = {}
        for name, values_N in self.values.items():
            count = math.floor(round(budget * len(values_N), 9))  # 0.29 × 100 is 28.999… in floating point.
            mask[name] = np.zeros(len(values_N), bool)
            mask[name][np.argsort(-values_N, kind="stable")[:count]] = True
        return mask

    def agreement(self, other: "Scores", budget: float = BUDGET) -> dict[str, float]:
        """The median over layers of Spearman's rho, and the mean Jaccard overlap of the two masks."""
        mine, theirs = self.mask(budget), other.mask(budget)
        pairs = [(values_N, other.values[name]) for name, values_N in self.values.items()]
        rhos = [float(spearmanr(a, b).statistic) if np.ptp(a) and np.ptp(b) else 0.0 for a, b in pairs]
        overlaps = [
            (mine[name] & theirs[name]).sum() / max(1, (mine[name] | theirs[name]).sum()) for name in mine
        ]
        return {"spearman": float(np.median(rhos)), "jaccard": float(np.mean(overlaps))}

    def digest(self) -> str:
        content = b"".join(values_N.tobytes() for values_N in self.values.values())
        return hashlib.sha256(content + str(self.about.get("budget")).encode()).hexdigest()[:16]

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {f"scores/{name}": values_N for name, values_N in self.values.items()}
        arrays |= {f"mask/{name}": mask_N for name, mask_N in self.mask().items()}
        with path.open("xb") as file:
            np.savez(file, format=FORMAT, about=json.dumps(self.about), **arrays)

    @classmethod
    def load(cls, path: str | Path) -> "Scores":
        try:
            with np.load(path) as file:
                check_format(path, int(file.get("format", 1)), FORMAT)
                names = [key.removeprefix("scores/") for key in file if key.startswith("scores/")]
                scores = cls({name: file[f"scores/{name}"] for name in names}, json.loads(str(file["about"])))
        except FileNotFoundError:
            raise InputError(
                f"{path} does not exist. `nullarm protect score` writes a scores file."
            ) from None
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
            raise InputError(f"{path} is not a scores file. `nullarm protect score` writes one.") from None
        if not all(np.isfinite(values_N).all() for values_N in scores.values.values()):
            raise InputError(f"{path} holds scores that are not finite. Score the model again.")
        return scores


class Hold(Guard):
    """Keeps the masked neurons' weights bit for bit.

    Their gradients are zeroed as they arrive, so clipping does not count them. That alone would not hold them
    against weight decay or earlier momentum, so their values are also put back after every step.
    """

    def __init__(self, blocks: list[Block], mask: Mask) -> None:
        super().__init__()
        wanted = {block.name: (block.size,) for block in blocks}
        given = {name: mask_N.shape for name, mask_N in mask.items()}
        if wanted != given:
            name = next(name for name in wanted | given if wanted.get(name) != given.get(name))
            raise InputError(
                f"The mask is for another model: `{name}` has {wanted.get(name, [0])[0]} neurons here and "
                f"{given.get(name, [0])[0]} in the mask. Score this model."
            )
        self._parts = [
            (block, layer, torch.from_numpy(np.flatnonzero(mask[block.name])).to(layer.weight.device))
            for block in blocks
            for layer in block.layers
        ]
        self._held: list[Tensor] = []

    def attach(self, optimizer: Any) -> None:
        super().attach(optimizer)
        for block, layer, neurons in self._parts:
            if layer.weight.requires_grad:
                hook = partial(self._zero, block, layer, neurons)
                self._handles.append(layer.weight.register_post_accumulate_grad_hook(hook))

    @staticmethod
    def _zero(block: Block, layer: nn.Module, neurons: Tensor, weight: Any) -> None:
        block.by_neuron(layer, weight.grad).index_fill_(0, neurons.to(weight.device), 0)

    def adjust_gradients(self) -> None:
        """Already done, before clipping."""

    def remember(self) -> None:
        self._held = [
            block.by_neuron(layer, layer.weight.data)[neurons] for block, layer, neurons in self._parts
        ]

    def correct(self) -> None:
        for (block, layer, neurons), held in zip(self._parts, self._held, strict=True):
            block.by_neuron(layer, layer.weight.data)[neurons] = held
        self._held = []


def roll_back(blocks: list[Block], start: dict[nn.Module, Tensor], mask: Mask) -> None:
    """Give the masked neurons their starting weights again."""
    for block in blocks:
        neurons = torch.from_numpy(mask[block.name])
        for layer in block.layers:
            block.by_neuron(layer, layer.weight.data)[neurons] = block.by_neuron(layer, start[layer])[neurons]
