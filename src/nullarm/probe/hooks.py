"""Where the probe touches torch: module calls, backward passes, optimizer steps and data loaders.

These run on every step, so each does the least it can and leaves the thinking to `Training`.
"""

import functools
import importlib
import random
import sys
from collections.abc import Callable
from typing import Any

from .batches import pick
from .patching import after
from .training import Training


class _Live:
    training: Training | None = None


live = _Live()


def attach(torch: Any) -> None:
    if live.training is not None:
        live.training.note("torch", True)
    try:
        for watch in (_watch_modules, _watch_backward, _watch_optimizers, _watch_sampling):
            watch(torch)
    except Exception as error:
        if live.training is not None:
            live.training.fail(f"torch {torch.__version__}", error)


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
    casting, kind = torch._C._is_any_autocast_enabled, torch.Tensor

    def returned(training: Training, module: Any, args: Any, kwargs: Any, first: int) -> None:
        try:
            last = position() if recording() else first
            training.called(module, pick(args, kwargs, kind) if last != first else None, first, last)
            if casting():
                training.peek()
        except Exception as error:
            training.fail("data", error)

    _eager(torch, returned)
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
        first = position()
        try:
            result = original(self, *args, **kwargs)
        finally:
            training.inside = False
        returned(training, self, args, kwargs, first)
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
    after(torch.nn.utils, "clip_grads_with_norm_", clipped("max_norm"))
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

    def drawn(*args: Any, **kwargs: Any) -> None:
        if not torch.compiler.is_dynamo_compiling() and live.training is not None:
            high, size = (args[-1], kwargs["size"]) if "size" in kwargs else args[-2:]
            live.training.sampling.drew(high, size)

    iterator = torch.utils.data.dataloader._BaseDataLoaderIter
    after(iterator, "__init__", started)
    after(iterator, "__next__", served)
    after(random.Random, "shuffle", lambda generator, rows: permuted(len(rows)))
    after(random, "shuffle", lambda rows: permuted(len(rows)))
    # Torch knows its own functions by identity, so its tables are built before two of them are wrapped.
    torch.jit._builtins._get_builtin_table()
    importlib.import_module("torch.utils._device")._device_constructors()
    for name, observe in (("randperm", permuted), ("randint", drawn)):
        after(torch, name, observe)
        torch.jit._builtins._register_builtin(getattr(torch, name), f"aten::{name}")
