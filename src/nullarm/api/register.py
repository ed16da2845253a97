"""`nullarm register`."""

from pydantic import BaseModel

from nullarm.api.workspace import PathLike, Workspace
from nullarm.record.history import History


class Registration(BaseModel):
    name: str
    hash: str  # Of the journal's first entry. Publish it, and anyone can later check what was registered.
    at: str
    new: bool
    files: list[str]
    store: str


def register_study(study: PathLike, *, store: PathLike | None = None) -> Registration:
    """Freeze a study, its code and its inputs. Registering an unchanged study again does nothing."""
    workspace = Workspace(study, store)
    with workspace.store.writing():
        history = History(workspace.store)
        new, snapshot = history.current is None, workspace.snapshot(history)
        workspace.register(history, snapshot)
    first = history.versions[0].entry
    return Registration(
        name=workspace.study.name,
        hash=first["hash"],
        at=first["at"],
        new=new,
        files=sorted(snapshot.frozen.files),
        store=str(workspace.store.folder),
    )
