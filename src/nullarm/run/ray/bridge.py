"""Ray's driver: reads a request and then one job a line, and answers with each outcome as it comes."""

import json
import os
import secrets
import sys
import tempfile
import threading
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

from nullarm.errors import InputError
from nullarm.run import machine, tether
from nullarm.run.job import Outcome
from nullarm.run.ray import node, quiet
from nullarm.run.worker import answers

_OBJECT_STORE = 80 << 20  # Ray's least. Only small messages pass through it.


@dataclass
class Request:
    address: str
    jobs: int | None
    gpus: int
    threads: int | None


@dataclass
class Share:
    """What each job asks of Ray, and how many such jobs fit."""

    cpus: int
    gpus: int
    slots: int


def share(request: Request, nodes: list[dict[str, float]]) -> Share:
    """A job on GPUs gets their part of a node's cores, and any other gets one, unless the study says."""
    sizes = [(int(each.get("CPU", 0)), int(each.get("GPU", 0))) for each in nodes]
    gpus = request.gpus if any(has for _, has in sizes) else 0
    parts = [cores * gpus // has for cores, has in sizes if cores and has >= gpus > 0]
    cpus = request.threads or max(1, min(parts, default=1))
    fit = sum(min(cores // cpus, has // gpus if gpus else cores) for cores, has in sizes)
    if not fit:
        cores, has = max(sizes, key=lambda size: size[::-1])
        raise InputError(
            f"Each run asks for {cpus} CPUs and {gpus} GPUs, and Ray's largest node has {cores} and {has}. "
            "Add a node, or change `resources`."
        )
    return Share(cpus, gpus, request.jobs or fit)


def _start(request: Request, folder: str) -> ModuleType:
    options: dict[str, Any] = {}
    if request.address == "local":
        # Loopback is open to the machine's other users, so the instance answers only to this token.
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
        options = {
            "num_cpus": max(machine.cores(), (request.jobs or 1) * (request.threads or 1)),
            "num_gpus": len(machine.visible_gpus()),
            "resources": quiet.NO_TPU,
            "object_store_memory": _OBJECT_STORE,
            "_temp_dir": folder,
        }
    ray = quiet.import_ray()
    try:
        ray.init(request.address, log_to_driver=False, **options)
    except Exception as error:  # Ray's own, gRPC's and the system's share no base.
        raise InputError(f"Ray could not be {'started' if options else 'joined'}: {_gist(error)}") from None
    return ray


def _gist(error: BaseException) -> str:
    return " ".join(str(error).split())[:400]


def _outcome(ray: ModuleType, future: "Future[dict[str, Any]]") -> dict[str, Any]:
    """The work's own errors never come here as exceptions: its worker returns them."""
    try:
        return future.result()
    except ray.exceptions.RayTaskError as error:
        last = str(error.cause).strip().rpartition("\n")[2]
        return vars(Outcome("unfit", f"a Ray node could not run it ({last}). Install this nullarm on each"))
    except ray.exceptions.RayError as error:
        return vars(Outcome("lost", f"its Ray worker or node was lost ({type(error).__name__})"))


def _serve(request: Request, folder: str) -> None:
    output, lock = answers(), threading.Lock()

    def answer(message: object) -> None:
        with lock:
            print(json.dumps(message), file=output)

    local, shell = request.address == "local", machine.base_environment()
    try:
        ray = _start(request, folder)
        nodes = [each["Resources"] for each in ray.nodes() if each["Alive"]]
        asked = share(request, nodes)
    except InputError as error:
        answer({"error": str(error)})
        return
    where = "a local instance" if local else f"{len(nodes)} nodes"
    note = f"Ray: {where}, {asked.slots} at once. Each gets CPUs: {asked.cpus}, GPUs: {asked.gpus}."
    answer({"slots": asked.slots, "note": note})
    if local:
        threads = max(1, machine.cores() // asked.slots)
        environment = shell | machine.thread_variables(request.threads, threads)
    else:
        environment = dict.fromkeys(machine.THREAD_VARIABLES, str(asked.cpus))
    # The scheduler retries, in a new folder. `max_calls=0` keeps a process that was given GPUs, and so warm.
    task = ray.remote(num_cpus=asked.cpus, num_gpus=asked.gpus, max_retries=0, max_calls=0)(node.serve)
    hides = any("GPU" in each for each in nodes)

    def ended(name: str, future: "Future[dict[str, Any]]") -> None:
        answer([name, _outcome(ray, future)])

    for line in sys.stdin:
        job = json.loads(line)
        flying = task.remote(job, environment, inherits=not local, has_gpus=hides)
        flying.future().add_done_callback(partial(ended, job["folder"]))


def main() -> None:
    tether.adopt_orphans()
    request = Request(**json.loads(sys.stdin.readline()))
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        try:
            _serve(request, folder)
        finally:
            if ray := sys.modules.get("ray"):
                ray.shutdown()  # Ray then ends the workers of this driver, and their jobs end with them.
            tether.leave_no_child()  # A local instance's agents would linger for a minute.


if __name__ == "__main__":
    main()
