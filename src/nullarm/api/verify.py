"""`nullarm verify`."""

from pydantic import BaseModel

from nullarm.api.workspace import PathLike, Workspace
from nullarm.errors import InputError, IntegrityError
from nullarm.record.addresses import path_of
from nullarm.record.files import Hasher
from nullarm.record.history import History

MOST_FAULTS = 50


class Verification(BaseModel):
    registration: str
    head: str  # The hash of the journal's last entry.
    entries: int
    files: int
    given_up: list[str]  # Damaged results that an amendment replaced.
    absent: list[str]  # Inputs from outside the study's folder that are not on this machine.


def verify_study(study: PathLike, *, store: PathLike | None = None) -> Verification:
    """Check the journal's chain and every hash again. Raises `IntegrityError` with each fault."""
    workspace = Workspace(study, store)
    workspace.store.hasher = hasher = Hasher()
    history = History(workspace.store)
    workspace.registered(history)
    given_up = history.given_up
    faults = [fault for name, (_, fault) in history.damaged.items() if name not in given_up]
    if history.journal.lost:
        faults.append(f"The last line of {history.journal.path} is torn. `nullarm run` restores it")
    copies = _copies(history)
    for digest in copies:
        try:
            history.store.copy(digest)
        except IntegrityError as error:
            faults.append(str(error).partition(". ")[0])
    for result in history.results.values():
        faults += [] if result.name in given_up else result.faults(hasher)
    absent = []
    try:
        snapshot = workspace.snapshot(history, lenient=True)
    except InputError as error:
        faults.append(f"The study no longer loads: {str(error).rstrip('.')}")
    else:
        faults += [
            f"{name} is not as it was registered or last amended"
            for name in workspace.changes(history, snapshot)
        ]
        for address in snapshot.absent if snapshot.frozen.rows or snapshot.frozen.files else ():
            if path_of(address, workspace.root).is_relative_to(workspace.root):
                faults.append(f"{address} is missing")
            else:
                absent.append(address)
    if faults:
        rest = [f"... and {len(faults) - MOST_FAULTS} more."] if len(faults) > MOST_FAULTS else []
        raise IntegrityError("\n".join([*(f"{fault}." for fault in faults[:MOST_FAULTS]), *rest]))
    entries = history.journal.entries
    outputs = sum(len(r.receipt.listing(r.hash)) - len(r.pruned) for r in history.results.values())
    return Verification(
        registration=history.versions[0].entry["hash"],
        head=entries[-1]["hash"],
        entries=len(entries),
        files=len(copies) + outputs,
        given_up=given_up,
        absent=absent,
    )


def _copies(history: History) -> set[str]:
    named: list[str | None] = [
        entry.get(key) for entry in history.journal.entries for key in ("frozen", "diff")
    ]
    named += [digest for entry in history.journal.entries for digest in entry.get("copies", {}).values()]
    for version in history.versions:
        named += [version.frozen.text, version.frozen.rows, *version.frozen.copies.values()]
    return {digest for digest in named if digest}
