"""Starts the probe in each Python process that has this folder on its path, then steps aside."""

import importlib.machinery
import importlib.util
import os
import sys

_BOOT = os.path.dirname(os.path.abspath(__file__))


def _execute(spec: "importlib.machinery.ModuleSpec | None") -> None:
    if spec is not None and spec.loader is not None:
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _BOOT]
if "NULLARM_WATCH" in os.environ:
    try:
        _package = os.path.join(os.path.dirname(_BOOT), "__init__.py")
        _execute(importlib.util.spec_from_file_location("_nullarm_probe", _package))
        importlib.import_module("_nullarm_probe.process").resume()
    except Exception as error:
        print(f"nullarm cannot watch this process: {error!r}", file=sys.stderr)
_execute(importlib.machinery.PathFinder.find_spec("sitecustomize"))  # The one that this file hides.
