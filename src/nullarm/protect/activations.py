"""Looking at what flows into layers while the model reads."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from nullarm.errors import InputError
from nullarm.lm import IGNORED, Example, LanguageModel
from nullarm.lm.arithmetic import product
from nullarm.protect.layout import last_mlp, matrix

Observer = Callable[
    [Tensor, Tensor], None
]  # Takes a layer's input (tokens, width) and the tokens' positions.


class _SeenAll(Exception):
    """The rest of the forward pass is not needed."""


@torch.no_grad()
def observe(lm: LanguageModel, examples: Sequence[Example], observers: Mapping[nn.Module, Observer]) -> None:
    """Run the model only as far as the last observed layer."""
    waiting: set[nn.Module] = set()

    def show(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        observers[layer](inputs[0].flatten(0, -2), batch["position_ids"][0])
        waiting.discard(layer)
        if not waiting:
            raise _SeenAll

    with ExitStack() as hooks:
        for layer in observers:
            hooks.enter_context(layer.register_forward_pre_hook(show))
        for batch in lm.batches(examples):
            waiting.update(observers)
            with suppress(_SeenAll):
                lm.hidden(**batch)


def _sharing_inputs(lm: LanguageModel, example: Example, layers: Mapping[str, Any]) -> list[list[Any]]:
    """The layers in the order that they run, grouped where they read one input, as gate and up do."""
    groups: list[list[Any]] = []
    latest: list[Tensor] = []

    def note(layer: nn.Module, x_TI: Tensor, _: Tensor) -> None:
        if latest and x_TI.device == latest[0].device and torch.equal(x_TI, latest[0]):
            groups[-1].append(layer)
        else:
            groups.append([layer])
        latest[:] = [x_TI]

    observe(lm, [example], {layer: partial(note, layer) for layer in layers.values()})
    called = {layer for group in groups for layer in group}
    for name, layer in layers.items():
        if layer not in called:
            raise InputError(f"`{name}` is trained, but text does not pass through it. Freeze it.")
    return groups


def _add_moment(total_II: Tensor, skips_first: bool, x_TI: Tensor, positions_T: Tensor) -> None:
    """Only the lower triangle, in a few strips: the matrix is symmetric and `eigh` reads no more."""
    x_IT = (x_TI[positions_T.to(x_TI.device) > 0] if skips_first else x_TI).T.contiguous().float()
    strip = max(256, len(x_IT) // 8)
    for start in range(0, len(x_IT), strip):
        rows, stop = slice(start, start + strip), start + strip
        total_II[rows, :stop] += product(x_IT[rows], x_IT[:stop])


def input_moments(
    lm: LanguageModel, examples: Sequence[Example], layers: Mapping[str, Any], most_bytes: float
) -> Iterator[tuple[list[Any], Tensor]]:
    """Layers that share an input, with the lower triangle of that input's second moment.

    The moments are gathered for as many layers at a time as fit in `most_bytes`.

    A row's first token has outsized activations, much alike whatever the token, so protecting it keeps the
    model from learning what follows any first token. Attention reads it, so it must be protected, except in
    the last MLP when nothing kept is predicted from it, as in a chat.
    """
    free = last_mlp(lm.model) if all(example.labels[1] == IGNORED for example in examples) else set()
    tokens = sum(len(example.tokens) for example in examples)
    groups = _sharing_inputs(lm, examples[0], layers)
    while groups:
        totals: list[tuple[list[Any], Tensor]] = []
        room = most_bytes
        while groups:
            width = matrix(groups[0][0]).shape[1]
            room -= 4 * width**2
            if totals and room < 0:
                break
            group = groups.pop(0)
            totals.append((group, torch.zeros(width, width, device=group[0].weight.device)))
        adders = {
            group[0]: partial(_add_moment, total_II, free.issuperset(group)) for group, total_II in totals
        }
        observe(lm, examples, adders)
        while totals:
            group, total_II = totals.pop(0)
            yield group, total_II.div_(tokens)
