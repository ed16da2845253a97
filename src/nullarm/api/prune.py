"""`nullarm prune`."""

from pydantic import BaseModel

from nullarm.api.workspace import PathLike, Workspace
from nullarm.record.history import History
from nullarm.report.reading import Reading


class Pruned(BaseModel):
    files: int
    bytes: int


def prune_study(
    study: PathLike, *, megabytes: float = 1.0, dry_run: bool = False, store: PathLike | None = None
) -> Pruned:
    """Delete outputs larger than `megabytes`, and keep their hashes. What missing work needs is spared."""
    workspace = Workspace(study, store)
    workspace.store.check_own()
    with workspace.store.writing():
        history = History(workspace.store)
        workspace.registered(history)
        progress = workspace.progress(history, workspace.snapshot(history, lenient=True))
        progress.audit()
        waiting = set(progress.plan.tasks) - progress.done.keys() - Reading(progress).withheld
        needed = {progress.done.get(other) for task in waiting for other in task.upstream}
        sizes = {
            (result, name): path.stat().st_size
            for result in history.results.values()
            for name in result.receipt.outputs
            if result not in needed and (path := result.out / name).is_file() and path.resolve() == path
        }
        bulky = {place: size for place, size in sizes.items() if size > megabytes * 1e6}
        if bulky and not dry_run:
            files: dict[str, list[str]] = {}
            for result, name in bulky:
                same = result.receipt.outputs[name]  # A link to the file goes with it.
                files.setdefault(result.name, []).extend(
                    n for n, d in result.receipt.outputs.items() if d == same
                )
            history.store.make_room()
            history.append("prune", files=files)  # First, so that a crash leaves a store that verifies.
            for result, name in bulky:
                (result.out / name).unlink()
    return Pruned(files=len(bulky), bytes=sum(bulky.values()))
