"""Held-out loss before and after, and how far the predictions moved. Always in fp32."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from nullarm.errors import InputError, check_format
from nullarm.lm import Compute, Encoding, Example, LanguageModel, Source, encode, load, read
from nullarm.protect.keep import is_self
from nullarm.protect.training import FORMAT, RECORD

_AT_ONCE = {"cpu": 64, "cuda": 1024}  # Tokens whose logits are held, by each model.


class Evaluation(Encoding):
    device: str = "auto"


@dataclass(frozen=True)
class Comparison:
    """Nats a supervised token."""

    tokens: int
    before: float
    after: float
    change: float
    kl: float  # KL(before ‖ after), which needs no labels and cannot be negative.


@torch.no_grad()
def loss(lm: LanguageModel, examples: Sequence[Example]) -> float:
    """The mean loss, with every supervised token weighted alike."""
    with lm.at_least("fp32"):
        return -float(torch.cat([lm(**batch) for batch in lm.batches(examples)]).double().mean())


@torch.no_grad()
def compare(before: LanguageModel, after: LanguageModel, examples: Sequence[Example]) -> Comparison:
    totals, at_once = torch.zeros(3, dtype=torch.float64, device=before.device), _AT_ONCE[before.device.type]
    with before.at_least("fp32"), after.at_least("fp32"):
        for batch in before.batches(examples, None if after.packed else 1):
            labels_T = batch["labels"][0]
            logits = (lm.logits_by(at_once, **batch) for lm in (before, after))
            for targets_S, *both in zip(labels_T[labels_T >= 0].split(at_once), *logits, strict=True):
                old_SV, new_SV = (torch.log_softmax(x_SV, -1, out=x_SV) for x_SV in both)
                losses = [-x_SV.gather(1, targets_S[:, None]).sum() for x_SV in (old_SV, new_SV)]
                totals += torch.stack([*losses, -new_SV.sub_(old_SV).mul_(old_SV.exp_()).sum()])
    tokens = sum(example.supervised for example in examples)
    old, new, kl = (totals / tokens).tolist()
    return Comparison(tokens, old, new, new - old, kl)


def _trained_from(model: str | Path) -> str:
    try:
        record = json.loads((Path(model) / RECORD).read_text("utf-8"))
        check_format(Path(model) / RECORD, record.get("format", 1), FORMAT)
        return str(record["recipe"]["model"])
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        raise InputError(
            f"`{model}` has no readable {RECORD} to say what it was trained from. Give that as `--base`."
        ) from None


def evaluate(
    model: str | Path, sets: Mapping[str, Source], base: str | Path | None = None, **options: Any
) -> dict[str, Comparison]:
    """Compare `model` with `base`, by default the one it was trained from, on each named held-out set."""
    evaluation = Evaluation(**options)
    if not sets or any(is_self(source) for source in sets.values()):
        raise InputError(
            "Give held-out text that training did not see: `--keep FILE`, `--data FILE` or both."
        )
    rows = {name: read(source) for name, source in sets.items()}
    base = base or _trained_from(model)
    compute = Compute(device=evaluation.device, precision="fp32")
    before, after = (load(name, compute, evaluation.max_length) for name in (base, model))
    sizes = {len(lm.model.get_output_embeddings().weight) for lm in (before, after)}
    if len(sizes) > 1 or before.tokenizer.get_vocab() != after.tokenizer.get_vocab():
        raise InputError(
            f"`{base}` and `{model}` have different vocabularies, so their losses do not compare."
        )
    return {
        name: compare(before, after, encode(before, some, evaluation, f"the {name} set"))
        for name, some in rows.items()
    }
