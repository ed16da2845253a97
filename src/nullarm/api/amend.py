"""`nullarm amend`."""

from collections.abc import Sequence
from functools import partial

from pydantic import BaseModel

from nullarm.api.workspace import PathLike, Workspace
from nullarm.errors import InputError, nearest
from nullarm.record import frozen
from nullarm.record.history import History
from nullarm.record.progress import Progress
from nullarm.record.secrets import redact
from nullarm.record.snapshot import Snapshot
from nullarm.report.evidence import examine
from nullarm.report.impact import impact
from nullarm.run.recorder import recover
from nullarm.study.task import EVALUATE


class Amended(BaseModel):
    recorded: bool  # Not on a dry run, nor when nothing differs.
    diff: str
    rerun: list[str]  # Finished work that the next `run` may do again.
    added: list[str]
    kept: int
    after_results: bool
    exploratory: bool


def amend_study(
    study: PathLike,
    why: str,
    *,
    keep_results: bool = False,
    redo: Sequence[str] = (),
    accept: Sequence[str] = (),
    dry_run: bool = False,
    store: PathLike | None = None,
) -> Amended:
    """Accept what has changed since registration, on the record.

    `keep_results` lets finished work stand although the change touches it. `redo` runs arms or steps again
    although it does not. `accept` lets the study go on although these facts break a rule.
    """
    if not (why.strip() or dry_run):
        raise InputError('An amendment needs its reason: `--why "..."`.')
    workspace = Workspace(study, store)
    workspace.store.check_own()
    with workspace.store.writing():
        history = History(workspace.store)
        before = workspace.registered(history)
        recover(history)
        snapshot = workspace.snapshot(history)
        old = Progress(Snapshot.stored(before.frozen, history.store), before, history)
        redone = _redone(snapshot, redo)
        new = Progress(snapshot, before.next(snapshot.frozen, {"redo": redone}), history)
        kept = _keep(old, new, redone) if keep_results else {}
        _check_accepted(new, accept)
        touched = impact(old, new, overruled=bool(kept or accept or redone))
        earlier = before.frozen.model_copy(update={"copies": history.copies | before.frozen.copies})
        diff = frozen.diff(earlier, snapshot.frozen, history.found, partial(snapshot.copy, history.store))
        recorded = not dry_run and bool(diff or redone or accept or workspace.changes(history, snapshot))
        if recorded:
            history.append(
                "amend",
                frozen=snapshot.keep(history.store),
                diff=history.store.keep(diff.encode(errors="replace")),
                why=redact(why, snapshot.secrets).encode(errors="replace").decode(),
                after_results=touched.after_results,
                exploratory=touched.exploratory,
                rerun=len(touched.rerun),
                kept=kept,
                damaged=_damaged(new),
                redo=redone,
                accept=list(accept),
            )
    return Amended(
        recorded=recorded,
        diff=diff,
        rerun=[task.title for task in touched.rerun],
        added=[task.title for task in touched.added if workspace.study.results is None],
        kept=len(kept),
        after_results=touched.after_results,
        exploratory=touched.exploratory,
    )


def _redone(snapshot: Snapshot, names: Sequence[str]) -> list[str]:
    known = [*snapshot.plan.arms, *snapshot.plan.study.steps, EVALUATE]
    for name in names:
        if name not in known:
            raise InputError(f"`--redo {name}` names no arm or step. {nearest(name, known)}")
    return list(dict.fromkeys(names))


def _keep(old: Progress, new: Progress, redone: list[str]) -> dict[str, str]:
    """Let each finished task stand for its namesake. Upstream first, since that settles the keys below."""
    finished, kept = {task.id: result for task, result in old.done.items()}, {}
    for task in new.plan.tasks if finished else ():
        keepable = task.id in finished and task.arm not in redone and task.step not in redone
        if not new.resolve(task) and task in new.keys and keepable:
            kept[new.keys[task]] = finished[task.id].name
            new.done[task] = finished[task.id]
    return kept


def _damaged(progress: Progress) -> list[str]:
    """The results that no longer count and no longer verify. The amendment owns up to them."""
    history, keys, counted = progress.history, set(progress.keys.values()), set(progress.done.values())
    lost = [name for name, (key, _) in history.damaged.items() if key not in keys]
    superseded = (result for result in history.results.values() if result not in counted)
    return lost + [result.name for result in superseded if result.faults(history.store.hasher)]


def _check_accepted(progress: Progress, accept: Sequence[str]) -> None:
    """A name is good if it is a fact or a sealed input, or if accepting it changes what the rules find."""
    known = {name for name, value, _ in progress.plan.inputs() if value.sealed}
    known.update(*(arm.expect for arm in progress.plan.arms.values()))
    known.update(*(result.receipt.observation.facts for result in progress.history.results.values()))
    known |= {name.partition(".")[0] for name in known}
    standing = progress.version.accept
    for name in (name for name in accept if name not in known):
        problems = examine(progress).problems
        progress.version.accept = [*standing, name]
        changes_nothing = examine(progress).problems == problems
        progress.version.accept = standing
        if changes_nothing:
            raise InputError(
                f"`--accept {name}` names no fact that was observed. {nearest(name, sorted(known))}"
            )
