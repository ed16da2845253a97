"""The Gram matrix of adapters' updates, streamed a module at a time."""

import logging
import os
import time
from collections.abc import Iterable, Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np

from nullarm.errors import InputError, RefusedError, some
from nullarm.record.places import check_replaceable
from nullarm.stats.compare import Array
from nullarm.zoo.adapters import Saved, locate
from nullarm.zoo.matrix import Gram, is_gram_file
from nullarm.zoo.products import module_gram, working_dtype
from nullarm.zoo.receipt import differences

log = logging.getLogger(__name__)
_SKETCH = 8192  # Values of A by which a shared initialisation is known.


def gram(
    adapters: Iterable[str | Path] | str | Path,
    out: str | Path | None = None,
    *,
    same_base: bool = False,
    unmatched: bool = False,
    lora_only: bool = False,
) -> Gram:
    """G_ij = Σ over modules of ⟨ΔW_i, ΔW_j⟩. A module that an adapter leaves alone counts as zero.

    Each of `adapters` is a PEFT folder, a folder of them or a name on the hub. `same_base` vouches for base
    models of different names, `unmatched` allows different objectives, and `lora_only` ignores other tensors.
    """
    sources = [adapters] if isinstance(adapters, str | Path) else list(adapters)
    saved = [Saved.open(folder, place, lora_only) for source in sources for folder, place in locate(source)]
    if not saved:
        raise InputError("There is no adapter to compare. Give PEFT adapters' folders.")
    if not same_base:
        _check_bases(saved)
    modules = _modules(saved)
    if not unmatched:
        _check_objectives(saved)
    if out is not None:
        check_replaceable(Path(out), is_gram_file)
    total_NN, reported = np.zeros((len(saved), len(saved))), time.monotonic()
    for number, (module, members) in enumerate(modules.items(), 1):
        total_NN[np.ix_(members, members)] += _one_module(module, [saved[index] for index in members])
        if time.monotonic() - reported > 10:
            reported = time.monotonic()
            log.info("module %d of %d", number, len(modules))
    result = Gram(
        names=[each.name for each in saved],
        gram=(total_NN + total_NN.T) / 2,
        zoos=_zoos(saved),
        groups=_groups(saved),
        margins=[each.receipt.margin if each.receipt else np.nan for each in saved],
        reused=[bool(each.receipt and each.receipt.reused_from) for each in saved],
    )
    if out is not None:
        result.save(Path(out))
    return result


def _check_bases(saved: Sequence[Saved]) -> None:
    """Receipts hold a fingerprint of the weights, which outranks the name that they were loaded under."""
    witnessed = [(each, each.receipt.recipe.base) for each in saved if each.receipt]
    known = {each.receipt.model for each in saved if each.receipt}
    named = [
        (each, "witnessed" if each.base in known else os.path.realpath(each.base).casefold())
        for each in saved
        if each.base
    ]
    pinned = [(each, each.revision) for each in saved if each.revision not in (None, "main")]
    for what, entries in (("weights", witnessed), ("names", named), ("revisions", pinned)):
        for other, value in entries[1:]:
            if value != entries[0][1]:
                first = entries[0][0]
                raise RefusedError(
                    f"{first.place} adapts `{first.base}` and {other.place} adapts `{other.base}`. "
                    f"The {what} of these base models differ, and updates to different models cannot be "
                    "compared. Leave one out or, if they are one model, add `--same-base`."
                )


def _check_objectives(saved: Sequence[Saved]) -> None:
    stated = [(each.place, each.receipt.recipe.objective.facts()) for each in saved if each.receipt]
    for place, facts in stated[1:]:
        if changes := differences(stated[0][1], facts):
            raise RefusedError(
                f"{stated[0][0]} and {place} were trained on different objectives: {some(changes)}. "
                "Train one of them again or, if that is what you compare, add `--unmatched`."
            )


def _modules(saved: Sequence[Saved]) -> dict[str, list[int]]:
    """Each module with the adapters that change it, in order of rank."""
    modules: dict[str, list[int]] = {}
    for index, each in enumerate(saved):
        for module, update in each.updates.items():
            members = modules.setdefault(module, [])
            members.append(index)
            if (shape := saved[members[0]].updates[module].shape) != update.shape:
                raise RefusedError(
                    f"`{module}` has the shape {shape} in {saved[members[0]].place} and {update.shape} in "
                    f"{each.place}, so they adapt different base models. Leave one out."
                )
    for module, members in modules.items():
        members.sort(key=lambda index: saved[index].updates[module].rank)
    return modules


def _one_module(module: str, members: Sequence[Saved]) -> Array:
    updates = [each.updates[module] for each in members]
    ranks, (outputs, inputs) = [update.rank for update in updates], updates[0].shape
    dtype = working_dtype(ranks, outputs, inputs)
    a_RI, b_RO = np.empty((sum(ranks), inputs), dtype), np.empty((sum(ranks), outputs), dtype)
    for each, update, stop in zip(members, updates, accumulate(ranks), strict=True):
        rows = slice(stop - update.rank, stop)
        a_RI[rows] = each.tensors.read(update.a).reshape(update.rank, inputs)
        b_RO[rows] = each.tensors.read(update.b).reshape(outputs, update.rank).T
        b_RO[rows] *= update.scale
    gram_NN = module_gram(a_RI, b_RO, ranks)
    if broken := [
        members[index].place for index in np.flatnonzero(~np.isfinite(gram_NN.diagonal())).tolist()
    ]:
        raise InputError(f"`{module}` is not finite in {some(broken)}, as after divergence. Leave that out.")
    return gram_NN


def _zoos(saved: Sequence[Saved]) -> list[str]:
    """The folder that each adapter is in, as briefly as tells the folders apart."""
    parents = [os.path.dirname(os.path.abspath(each.place)) for each in saved]
    root = os.path.commonpath(parents)
    return [os.path.relpath(parent, os.path.dirname(root) if parent == root else root) for parent in parents]


def _groups(saved: Sequence[Saved]) -> list[int]:
    """Adapters that began from one A. Without receipts it shows in A itself, which training barely turns."""
    groups: list[int] = []
    leaders: dict[object, list[tuple[int, Array]]] = {}
    by_receipt: dict[str, int] = {}
    for each in saved:
        layout, sketch = _sketch(each)
        bar = min(0.9, max(0.5, 6 / np.sqrt(len(sketch))))  # Chance gives about 1 / √values.
        alike = (group for group, other in leaders.get(layout, ()) if sketch @ other > bar)
        group = next(alike, fresh := max(groups, default=-1) + 1)
        if each.receipt:
            group = by_receipt.setdefault(each.receipt.init, group)
        if group == fresh:
            leaders.setdefault(layout, []).append((group, sketch))
        groups.append(group)
    return groups


def _sketch(adapter: Saved) -> tuple[object, Array]:
    """The first values of its A matrices as a unit vector, and where they lie."""
    layout = []
    parts: list[Array] = []
    for module, update in sorted(adapter.updates.items()):
        if (
            "lora_embedding" not in update.a and sum(map(len, parts)) < _SKETCH
        ):  # An embedding's A starts at 0.
            layout.append((module, update.rank))
            parts.append(adapter.tensors.read(update.a)[:_SKETCH].astype(float))
    values = np.concatenate(parts or [np.zeros(1)])
    return tuple(layout), values / (np.linalg.norm(values) or 1.0)
