"""A pilot: the study on a few other seeds, in a store of its own, free to change."""

from collections.abc import Iterator
from contextlib import contextmanager

from nullarm.api.workspace import Workspace
from nullarm.errors import some
from nullarm.record.history import History, Version
from nullarm.record.progress import Progress
from nullarm.study.schema import Study

SEEDS = 3


def pilot_progress(workspace: Workspace, history: History, *, record: bool) -> Progress:
    """With `record`, the study as it now stands goes in the pilot's journal, whose lock the caller holds."""
    snapshot = workspace.snapshot(history, study=_as_pilot(workspace))
    if record and (history.current is None or history.current.frozen != snapshot.frozen):
        history.append("register", frozen=snapshot.keep(history.store))
        workspace.store.remember()
    return Progress(snapshot, Version(snapshot.frozen), history)


@contextmanager
def answering_for_seals(workspace: Workspace, apart: History, who: str) -> Iterator[None]:
    """Sealed data that a pilot or a check reads has been seen, so that goes in the study's own journal."""
    stated = (workspace.study.inputs, *(arm.inputs for arm in workspace.study.arms.values()))
    if not any(value.sealed for inputs in stated for value in inputs.values()):
        yield
        return
    before = len(apart.entries("open"))
    with workspace.store.writing():
        try:
            yield
        finally:
            history = History(workspace.store)
            for entry in apart.entries("open")[before:]:
                task = f"{entry['task']} in {who}"
                history.append("open", input=entry["input"], digest=entry["digest"], task=task, early=True)
                workspace.store.remember()


def _as_pilot(workspace: Workspace) -> Study:
    """The registered seeds would give the registered results, and so a look at them."""
    study = workspace.study
    if study.results is not None:
        raise workspace.source.error(["results"], "imported results have no pilot.")
    registered = set(study.seeds or ()).union(*(arm.seeds or () for arm in study.arms.values()))
    if shared := registered.intersection(study.pilot.seeds or ()):
        raise workspace.source.error(
            ["pilot", "seeds"], f"{some(sorted(shared))} is registered. Use other seeds."
        )
    fresh = {seed: max(registered) + 1 + rank for rank, seed in enumerate(sorted(registered))}

    def moved(seeds: list[int] | None) -> list[int] | None:
        if study.pilot.seeds and seeds and set(seeds) == set(study.seeds or seeds):
            return study.pilot.seeds
        return seeds and [fresh[seed] for seed in sorted(seeds)[:SEEDS]]

    arms = {
        n: arm.model_copy(update={"seeds": None if arm.rescore else moved(arm.seeds)})
        for n, arm in study.arms.items()
    }
    return study.model_copy(
        update={"seeds": moved(study.seeds), "arms": arms, "settings": study.settings | study.pilot.set}
    )
