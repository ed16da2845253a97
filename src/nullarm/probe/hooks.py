"""Where the probe touches torch: module calls, backward passes, optimizer steps and data loaders.

These run on every step, so each does the least it can and leaves the thinking to `Training`.
"""

import functools
import random
import sys
from collections.abc import Callable
from typing import Any

from .patching import after
from .training import Training


class _Live:
    training: Training | None = None


live = _Live()


def attach(torch: Any) -> None:
    _watch_modules(torch)
    _watch_backward(torch)
    _watch_optimizers(torch)
    _watch_sampling(torch)
    if live.training is not None:
        live.training.note("torch", True)


def _eager(torch: Any, function: Callable[..., Any], callees: bool = True) -> Callable[..., Any]:
    """Keep `torch.compile` out of a function, as `torch.compiler.disable` would without its cost."""
    frames = torch._C._dynamo.eval_frame
    skip, default = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
    strategy = frames._FrameExecStrategy(skip, skip if callees else default)
    frames.set_code_exec_strategy(function.__code__, strategy)
    if callees:
        vars(function)["_torchdynamo_disable"] = True
    return function


def _watch_modules(torch: Any) -> None:
    # A global forward hook would miss keyword arguments, and would put every layer on torch's slow path.
    original = torch.nn.Module.__call__
    compiling, recording = torch.compiler.is_dynamo_compiling, torch.is_grad_enabled
    position = torch.autograd._get_sequence_nr
    _eager(torch, Training.called)
    _eager(torch, Training.peek)

    @functools.wraps(original)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if compiling() or (training := live.training) is None:
            return original(self, *args, **kwargs)
        if training.inside:
            if training.peeking:
                training.peek()
            return original(self, *args, **kwargs)
        training.inside = True
        first = position() if recording() else None
        try:
            result = original(self, *args, **kwargs)
        finally:
            training.inside = False
        training.called(self, args, kwargs, first)
        return result

    torch.nn.Module.__call__ = _eager(torch, call, callees=False)


def _watch_backward(torch: Any) -> None:
    original = torch.autograd.backward

    @functools.wraps(original)
    def backward(tensors: Any, *args: Any, **kwargs: Any) -> Any:
        training = live.training
        if training is None or training.inside:  # Checkpointing runs modules and backward passes inside one.
            return original(tensors, *args, **kwargs)
        training.before_backward(tensors)
        training.inside = True
        try:
            return original(tensors, *args, **kwargs)
        finally:
            training.inside = False
            if training.inspections:
                training.after_backward()

    torch.autograd.backward = _eager(torch, backward)


def _watch_optimizers(torch: Any) -> None:
    def before_step(optimizer: Any, args: Any, kwargs: Any) -> None:
        if live.training is not None:
            live.training.before_step(optimizer)

    def after_step(optimizer: Any, args: Any, kwargs: Any) -> None:
        if live.training is not None:
            live.training.after_step(optimizer)

    def built(optimizer: Any, *args: Any, **kwargs: Any) -> None:
        if live.training is not None:
            live.training.optimizers.of(optimizer)

    def adapted(scheduler: Any, *args: Any, **kwargs: Any) -> None:
        if live.training is not None:
            rule = f"plateau (factor {scheduler.factor:g}, patience {scheduler.patience})"
            live.training.optimizers.of(scheduler.optimizer).adaptive = rule

    def scaled(scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        # A step that is skipped for overflow still used its batch and its place in the schedule.
        if live.training is not None and live.training.backwards:
            live.training.before_step(optimizer)
            live.training.after_step(optimizer, skipped=True)

    def clipped(kind: str) -> Callable[..., None]:
        def note(parameters: Any, *args: Any, **kwargs: Any) -> None:
            if live.training is not None:
                live.training.optimizers.clipped(kind, args[0] if args else kwargs[kind])

        return _eager(torch, note)

    module = sys.modules["torch.optim.optimizer"]
    module.register_optimizer_step_pre_hook(_eager(torch, before_step))
    module.register_optimizer_step_post_hook(_eager(torch, after_step))
    after(torch.optim.Optimizer, "__init__", built)
    after(torch.optim.lr_scheduler.ReduceLROnPlateau, "__init__", adapted)
    after(torch.amp.GradScaler, "_maybe_opt_step", scaled)
    for owner in (torch.nn.utils, torch.nn.utils.clip_grad):
        after(owner, "clip_grad_norm_", clipped("max_norm"))
        after(owner, "clip_grad_value_", clipped("clip_value"))


def _watch_sampling(torch: Any) -> None:
    def started(iterator: Any, loader: Any) -> None:
        if live.training is not None:
            iterator._nullarm_source = live.training.sampling.describe(loader)

    def served(iterator: Any) -> None:
        if live.training is not None:
            live.training.sampling.latest = iterator._nullarm_source

    def permuted(n: int, *args: Any, **kwargs: Any) -> None:
        if not torch.compiler.is_dynamo_compiling() and live.training is not None:
            live.training.sampling.permutations.add(int(n))

    iterator = torch.utils.data.dataloader._BaseDataLoaderIter
    after(iterator, "__init__", started)
    after(iterator, "__next__", served)
    after(random.Random, "shuffle", lambda generator, rows: permuted(len(rows)))
    after(random, "shuffle", lambda rows: permuted(len(rows)))
    torch.jit._builtins._get_builtin_table()  # Built first, so that TorchScript knows both functions.
    after(torch, "randperm", permuted)
    torch.jit._builtins._register_builtin(torch.randperm, "aten::randperm")
