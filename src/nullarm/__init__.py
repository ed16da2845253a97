"""Fine-tuning experiments that check themselves.

Each name is imported on first use, so that `import nullarm` costs a training script nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nullarm.api.amend import amend_study as amend_study
    from nullarm.api.check import check_study as check_study
    from nullarm.api.init import init_study as init_study
    from nullarm.api.init import study_schema as study_schema
    from nullarm.api.nulls import derange as derange
    from nullarm.api.nulls import shuffle_labels as shuffle_labels
    from nullarm.api.prune import prune_study as prune_study
    from nullarm.api.register import register_study as register_study
    from nullarm.api.report import report_study as report_study
    from nullarm.api.run import run_study as run_study
    from nullarm.api.status import study_status as study_status
    from nullarm.api.verify import verify_study as verify_study
    from nullarm.api.watch import diff_runs as diff_runs
    from nullarm.api.watch import watch_run as watch_run
    from nullarm.errors import NullarmError as NullarmError
    from nullarm.probe import fact as fact
    from nullarm.report.verdict import Verdict as Verdict
    from nullarm.run.function import Run as Run

_HOMES = {
    "amend_study": "api.amend",
    "check_study": "api.check",
    "init_study": "api.init",
    "study_schema": "api.init",
    "derange": "api.nulls",
    "shuffle_labels": "api.nulls",
    "prune_study": "api.prune",
    "register_study": "api.register",
    "report_study": "api.report",
    "run_study": "api.run",
    "study_status": "api.status",
    "verify_study": "api.verify",
    "diff_runs": "api.watch",
    "watch_run": "api.watch",
    "NullarmError": "errors",
    "fact": "probe",
    "Verdict": "report.verdict",
    "Run": "run.function",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nullarm' has no attribute '{name}'")
    return getattr(import_module(f"nullarm.{_HOMES[name]}"), name)
