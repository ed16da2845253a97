"""Attaching to a library when the user imports it, without ever raising into their program."""

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Attach = Callable[[Any], None]


class _Finder:
    """Finds nothing itself: it lets the other finders work, and runs callbacks after the module's code."""

    def __init__(self) -> None:
        self.waiting: dict[str, Attach] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        attach = self.waiting.pop(name, None)  # Popped, so that a finder that asks again is not answered.
        if attach is None:
            return None
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self.waiting[name] = attach
        if spec is not None and hasattr(spec.loader, "exec_module"):
            after(spec.loader, "exec_module", self._executed)
        return spec

    def _executed(self, module: ModuleType) -> None:
        if attach := self.waiting.pop(module.__name__, None):
            attach(module)


_finder = _Finder()


def when_imported(name: str, attach: Attach) -> None:
    """Call `attach(module)` once: now if the module is loaded, or else as soon as it is."""
    if name in sys.modules:
        with contextlib.suppress(Exception):
            attach(sys.modules[name])
        return
    _finder.waiting[name] = attach
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def after(owner: Any, name: str, observe: Callable[..., object]) -> None:
    """Show `observe` the arguments of each call of `owner.name` that returns."""
    original = getattr(owner, name)

    @functools.wraps(original, updated=())
    def observed(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        try:  # noqa: SIM105  (torch.compile can trace this form)
            observe(*args, **kwargs)
        except Exception:
            pass
        return result

    if isinstance(owner, ModuleType):  # So that it can still be pickled by name.
        observed.__module__, observed.__qualname__ = owner.__name__, name
    setattr(owner, name, observed)
