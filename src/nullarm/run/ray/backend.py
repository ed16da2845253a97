"""The driver's side of Ray: it hands jobs to the bridge, and reads their outcomes."""

import json
import os
import socket
from collections import deque
from importlib.util import find_spec
from urllib.parse import urlsplit

from nullarm.errors import InputError, WorkError
from nullarm.run.backend import Backend
from nullarm.run.events import Event, Listener
from nullarm.run.job import Job, Outcome
from nullarm.run.slot import Child
from nullarm.study.schema import Resources

LOCAL = "local"


def check_address(address: str | None) -> str:
    """Ray itself would go on trying a wrong address for minutes."""
    if find_spec("ray") is None:
        raise InputError("`--backend ray` needs Ray. Install nullarm with its `ray` extra.")
    address = address or os.environ.get("RAY_ADDRESS") or LOCAL
    if address in (LOCAL, "auto"):
        return address
    try:
        place = urlsplit(f"//{address}")
        if "/" in address or not (place.hostname and place.port):
            raise ValueError
        socket.create_connection((place.hostname, place.port), timeout=10).close()
    except ValueError:
        raise InputError(
            f"`{address}` is not the address of a Ray head. Run this on a node of the cluster, and give "
            "`--address HOST:PORT` as for `ray start`, or `--address auto`."
        ) from None
    except OSError as error:
        raise InputError(f"No Ray head answers at {address} ({error.strerror or error}).") from None
    return address


class RayBackend(Backend):
    """Ray reads its settings once in a process, takes over its signals, and ends it if the head is lost.

    So it gets a process of its own, which leaves the caller's as it was.
    """

    def __init__(self, jobs: int | None, resources: Resources, address: str, listener: Listener) -> None:
        self._request = {
            "address": address,
            "jobs": jobs,
            "gpus": resources.gpus,
            "threads": resources.threads,
        }
        self._listener = listener
        self._flying: deque[str] = deque()

    def __enter__(self) -> "RayBackend":
        self._bridge = Child("nullarm.run.ray.bridge")
        try:
            self._bridge.send(self._request)
            if (line := self._bridge.receive()) is None:
                raise WorkError(f"Ray did not start{self._bridge.last_words()}.")
            answer = json.loads(line)
            if "error" in answer:
                raise InputError(answer["error"])
        except BaseException:
            self._bridge.process.terminate()
            self._bridge.close()
            raise
        self.slots = answer["slots"]
        self._listener(Event("note", detail=answer["note"]))
        return self

    def __exit__(self, *_: object) -> None:
        self._bridge.close()

    def submit(self, job: Job) -> None:
        os.makedirs(job.folder)  # A node that cannot see it does not share the store.
        self._bridge.send(vars(job))
        self._flying.append(job.folder)

    def wait(self) -> dict[str, Outcome]:
        if (line := self._bridge.receive()) is None:
            return {self._flying.pop(): Outcome("halted", f"Ray was lost{self._bridge.last_words()}")}
        folder, outcome = json.loads(line)
        self._flying.remove(folder)
        return {folder: Outcome(**outcome)}
