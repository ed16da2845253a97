"""Programs call these. Add to `signatures.txt` freely; any other change to it goes in the changelog."""

import importlib
import inspect
from pathlib import Path

import pytest

PINNED = Path(__file__).with_name("signatures.txt").read_text().splitlines()
PACKAGES = ["nullarm", "nullarm.protect", "nullarm.zoo", "nullarm.executor"]


def described(package):
    """Each public name: a function with its parameters and their defaults, or a class."""
    module = importlib.import_module(package)
    for name in sorted(module.__all__):
        value = getattr(module, name)
        yield f"{package}.{name}{parameters(value) if inspect.isfunction(value) else ''}"


def parameters(function):
    untyped = [
        each.replace(annotation=each.empty, default=... if inspect.isfunction(each.default) else each.default)
        for each in inspect.signature(function).parameters.values()
    ]
    return inspect.Signature(untyped)


@pytest.mark.parametrize("package", PACKAGES)
def test_public_signatures_are_as_pinned(package):
    pinned = [line for line in PINNED if line.partition("(")[0].rpartition(".")[0] == package]
    assert list(described(package)) == pinned
