"""Protection for a training loop that is not ours: an optimizer, or a Hugging Face or TRL trainer."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch
from transformers import TrainerCallback

from nullarm.errors import InputError, nearest, some
from nullarm.lm import LanguageModel, Source
from nullarm.protect.guard import Guard
from nullarm.protect.keep import keep_examples, keep_rows
from nullarm.protect.layout import refuse_unsupported, trained_layers
from nullarm.protect.options import MASKS, NEEDS_DATA, Options
from nullarm.protect.shield import shieldable
from nullarm.protect.training import make_guard

log = logging.getLogger(__name__)
METHODS = ("shield", "mask", *(name for name in MASKS if name not in NEEDS_DATA))
OPTIONS = (
    "softness",
    "boost",
    "directions",
    "moments_gb",
    "budget",
    "keep_tokens",
    "probe_tokens",
    "max_length",
    "seed",
)
_GUARDED: WeakKeyDictionary[Any, Guard] = WeakKeyDictionary()


class _OnTrainBegin(TrainerCallback):  # type: ignore[misc]
    """A trainer makes its optimizer only when training begins."""

    def __init__(self, guard: Guard) -> None:
        self.guard = guard

    def on_train_begin(self, args: Any, state: Any, control: Any, optimizer: Any = None, **_: Any) -> None:
        if not self.guard.removed:
            self.guard.attach(optimizer)


def _refuse_trainer(trainer: Any) -> None:
    for flag, name in [("is_deepspeed_enabled", "DeepSpeed"), ("is_fsdp_enabled", "FSDP")]:
        if getattr(trainer, flag, False):
            raise InputError(f"The trainer shards with {name}. Protection needs whole weights: use DDP.")
    if getattr(trainer, "model_init", None):
        raise InputError(
            "With `model_init` the trainer makes a new, unprotected model. Pass `model` instead."
        )
    optim = str(getattr(trainer.args.optim, "value", trainer.args.optim))
    if any(kind in optim for kind in ("layerwise", "lomo", "schedule_free")):
        raise InputError(
            f"`{optim}` changes weights outside `optimizer.step`. Use an optimizer such as AdamW."
        )


@contextmanager
def _borrowed(model: Any) -> Iterator[None]:
    """Evaluation mode for a while. Modes and `requires_grad` flags come back as they were."""
    modes = {module: module.training for module in model.modules()}
    flags = {parameter: parameter.requires_grad for parameter in model.parameters()}
    model.eval()
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training
        for parameter, flag in flags.items():
            parameter.requires_grad_(flag)


def _coverage(model: Any, method: str) -> list[Any]:
    """The weights that the method protects."""
    trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    head = set(model.get_output_embeddings().parameters())
    outputs = [p for name, p in trained.items() if "lora_B" in name and p.ndim == 2 and p not in head]
    if outputs and method != "shield":
        raise InputError(f"`{method}` holds neurons still, and LoRA would go around them. Use the shield.")
    if any("lora_magnitude" in name for name in trained):
        raise InputError("DoRA rescales whole rows, which the shield cannot cover. Use plain LoRA.")
    if any(parameter.any() for parameter in outputs):
        raise InputError(
            "The LoRA's B is not zero, so shielding its A would change the model. Merge it and start a fresh "
            "one. To resume a shielded run, attach first and load the checkpoint afterwards."
        )
    layers = shieldable(model) if method == "shield" else trained_layers(model, "mlp")
    weights = [layer.weight for layer in layers.values() if layer.weight.requires_grad]
    if not weights:
        raise InputError(
            f"None of the trained weights ({some(trained, 3)}) is one that `{method}` can protect."
        )
    return weights + outputs


def attach(
    target: Any,
    keep: Source | None = None,
    *,
    model: Any = None,
    tokenizer: Any = None,
    method: str = "shield",
    mask: str | Path | None = None,
    unprotected: Sequence[str] = (),
    **options: Any,
) -> Guard:
    """Protect a trainer, or an optimizer of `model`. Call it before training or loading a checkpoint.

    Weights that the method cannot cover (embeddings, norms, biases, the head) are frozen, except those whose
    names contain one of `unprotected`. The result's `remove()` ends the protection.
    """
    for name, valid in [(method, METHODS), *((name, OPTIONS) for name in options)]:
        if name not in valid:
            raise InputError(f"`attach` does not take `{name}`. {nearest(name, valid)}")
    chosen = Options(method="mask" if mask else method, mask=str(mask) if mask else None, **options)
    chosen.check(has_keep=keep is not None)
    is_trainer = hasattr(target, "add_callback")
    if is_trainer:
        _refuse_trainer(target)
        model, tokenizer = target.model, tokenizer or target.processing_class
    elif not hasattr(target, "param_groups"):
        raise InputError(f"`attach` takes an optimizer or a trainer first, not a {type(target).__name__}.")
    if model is None or (chosen.needs_keep and tokenizer is None):
        raise InputError(
            "`attach` needs `tokenizer=`, unless a trainer has it as `processing_class`, "
            "and with an optimizer `model=`."
        )
    if target in _GUARDED and not _GUARDED[target].removed:
        raise InputError("It is already protected. Call `remove()` on what `attach` returned before.")
    refuse_unsupported(model)
    model = getattr(model, "_orig_mod", model)  # Under torch.compile.
    model = model.get_base_model() if hasattr(model, "get_base_model") else model
    covered = _coverage(model, chosen.method)
    if not is_trainer and not set(covered) & {p for group in target.param_groups for p in group["params"]}:
        raise InputError("The optimizer holds none of this model's weights. Pass the model that it trains.")
    names = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    unprotected = [unprotected] if isinstance(unprotected, str) else unprotected
    for part in unprotected:
        if not any(part in name for name in names):
            raise InputError(f"No trained weight has `{part}` in its name. {nearest(part, names)}")

    lm = LanguageModel(model, tokenizer)
    with _borrowed(model), torch.autocast(lm.device.type, enabled=False):
        keep_set = keep_examples(lm, keep_rows(keep), chosen, chosen) if chosen.needs_keep else []
        guard = make_guard(lm, [], keep_set, chosen)
    assert guard is not None

    safe = set(covered)
    frozen = [
        name for name, p in names.items() if p not in safe and not any(part in name for part in unprotected)
    ]
    for name in frozen:
        names[name].requires_grad_(False).grad = None
    if frozen:
        log.warning(
            "Froze %d weights that `%s` cannot protect: %s.", len(frozen), chosen.method, some(frozen, 3)
        )
    if is_trainer:
        target.add_callback(_OnTrainBegin(guard))
    else:
        guard.attach(target)
    _GUARDED[target] = guard
    return guard
