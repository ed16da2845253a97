"""Lightning's `Trainer`: its arguments, and the whole of a module whose parts are called one by one."""

import functools
from typing import Any

from ..hooks import live
from ..values import plain

_ARGUMENTS = (
    "max_epochs", "max_steps", "precision", "accumulate_grad_batches", "gradient_clip_val",
    "gradient_clip_algorithm", "limit_train_batches", "overfit_batches",
)  # fmt: skip


def _starting(trainer: Any) -> None:
    if (training := live.training) is None:
        return
    training.supplied["facts"] |= {f"trainer.{name}": plain(getattr(trainer, name)) for name in _ARGUMENTS}
    training.supplied["trace"]["stops_early"] = bool(trainer.early_stopping_callbacks)
    strategy = type(trainer.strategy).__name__
    training.weights.hidden.update(name for name in ("DeepSpeed", "FSDP") if name in strategy)
    training.whole(trainer.lightning_module)


def _attach(module: Any) -> None:
    original = module._FitLoop.run

    @functools.wraps(original)
    def run(loop: Any) -> Any:
        training = live.training
        if training is None:
            return original(loop)
        with training.attempt("Trainer.fit", lambda: _starting(loop.trainer)):
            return original(loop)

    module._FitLoop.run = run


ATTACH = {"lightning.pytorch.loops.fit_loop": _attach, "pytorch_lightning.loops.fit_loop": _attach}
