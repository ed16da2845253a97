"""The Hugging Face `Trainer` and its subclasses: arguments, planned steps and results."""

import contextlib
import dataclasses
import functools
import re
from typing import Any

from ..hooks import live
from ..patching import after
from ..secrets import is_secret
from ..values import plain
from . import trl

# Where output goes, how often it is looked at and how fast it is made do not change what is learned.
_BOOKKEEPING = re.compile(
    r"_dir$|_path$|_name$|^_|^(log|save|eval|hub|push|report|trackio|dataloader|ddp|do|include|torch_empty)_"
    r"|^logging_|eval_|_eval|seed$|num_proc$|^(project|disable_tqdm|local_rank|debug|skip_memory_metrics"
    r"|use_cpu|use_cache|resume_from_checkpoint|prediction_loss_only|enable_jit_checkpoint)$"
)


def _arguments(args: Any) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(args)]
    kept = [
        n for n in names if (n == "dataloader_drop_last" or not _BOOKKEEPING.search(n)) and not is_secret(n)
    ]
    return {f"trainer.{name}": plain(getattr(args, name, None)) for name in kept}


def _starting(trainer: Any) -> None:
    if (training := live.training) is None:
        return
    training.supplied["facts"] |= _arguments(trainer.args) | trl.loss(trainer)
    callbacks = [type(callback).__name__ for callback in trainer.callback_handler.callbacks]
    training.supplied["trace"] |= {"stops_early": "EarlyStoppingCallback" in callbacks}
    if trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled:
        training.weights.hidden.add("DeepSpeed" if trainer.is_deepspeed_enabled else "FSDP")


def _planned(handler: Any, args: Any, state: Any, *rest: Any, **kwargs: Any) -> None:
    if live.training is not None:
        live.training.supplied["trace"]["planned_steps"] = state.max_steps - state.global_step


def _logged(trainer: Any, logs: dict[str, Any], *args: Any, **kwargs: Any) -> None:
    if live.training is None or not trainer.is_world_process_zero():
        return
    results = {
        name: plain(float(value))
        for name, value in logs.items()
        if name.startswith(("train_", "eval_", "test_")) and isinstance(value, (int, float))
    }
    if results:
        live.training.note("metrics", results)


def _attach(module: Any) -> None:
    original = module.Trainer.train

    @functools.wraps(original)
    def train(trainer: Any, *args: Any, **kwargs: Any) -> Any:
        training = live.training
        if training is None:
            return original(trainer, *args, **kwargs)
        with training.attempt("Trainer.train", lambda: _starting(trainer)):
            return original(trainer, *args, **kwargs)

    module.Trainer.train = train
    after(module.Trainer, "log", _logged)
    with contextlib.suppress(AttributeError):
        after(module.CallbackHandler, "on_train_begin", _planned)


ATTACH = {"transformers.trainer": _attach}
