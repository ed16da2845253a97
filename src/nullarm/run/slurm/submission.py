"""From a study's `resources` to `sbatch`, through submitit. Work reaches the node as JSON, never as shell."""

import io
import math
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stderr
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from nullarm.errors import InputError, WorkError
from nullarm.run.slurm import client
from nullarm.study.schema import Resources

Options = dict[str, str | int | bool]

_SPARE_MINUTES = 10  # Beyond the work's own limit, for imports and hashing.
_FOR_GPUS = ("gres", "gpus")  # How the names of such options start.
_NOT_FOR_A_FOLLOW_UP = (*_FOR_GPUS, "gpu-", "cpus-per-", "mem-per-gpu", "exclusive", "dependency", "hold")
_KEPT_VARIABLES = ("SBATCH_", "SLURM_CONF", "SLURM_JWT")


def check_cluster(store: Path) -> None:
    if find_spec("submitit") is None:
        raise InputError("`--backend slurm` needs submitit. Install nullarm with its `slurm` extra.")
    if not shutil.which("sbatch"):
        raise InputError("`--backend slurm` needs `sbatch`, which is not on PATH. Run this on a login node.")
    if not str(store).isprintable() or set(str(store)) & {"%", "\\"}:
        raise InputError(
            f"Slurm cannot write logs under {str(store)!r}, as it would read `%`, `\\` or a control "
            "character as an instruction. Choose another `--store`."
        )


def options(resources: Resources) -> Options:
    """What is left unsaid is the partition's default. GPUs are asked for where there are any."""
    given = {name: value for name, value in resources.slurm.items() if value is not False}
    implied: Options = {"cpus-per-task": resources.threads} if resources.threads else {}
    if resources.minutes:
        implied["time"] = math.ceil(resources.minutes) + _SPARE_MINUTES
    if resources.gpus and not any(name.startswith(_FOR_GPUS) for name in given):
        chosen = str(os.environ.get("SBATCH_PARTITION") or given.get("partition", "*")).split(",")
        try:
            with_gpus = client.partitions_with_gpus()
        except WorkError as error:
            raise WorkError(f"No Slurm cluster answers here. Run this on a login node. {error}") from None
        if with_gpus.intersection(chosen) or (with_gpus and "gpus" in resources.model_fields_set):
            implied["gres"] = f"gpu:{resources.gpus}"
    return implied | given


def for_a_follow_up(work: Options, arrays: Iterable[str]) -> Options:
    own = {name: value for name, value in work.items() if not name.startswith(_NOT_FOR_A_FOLLOW_UP)}
    after = ":".join(sorted(arrays))
    return own | ({"dependency": f"afterany:{after}"} if after else {})


def submit(folder: Path, name: str, asked: Options, calls: list[Callable[[], Any]]) -> str:
    """Returns the id of the array, or of the one job."""
    import submitit

    # Without a shell or `srun` between, signals reach this process, and the work may call `srun` itself.
    executor = submitit.SlurmExecutor(folder, python=f"exec {shlex.quote(sys.executable)} -P")
    executor.update_parameters(
        job_name=name,
        time=None,
        wckey=None,
        use_srun=False,
        stderr_to_stdout=True,
        array_parallelism=len(calls),
        additional_parameters={"requeue": True, "signal": "B:USR2@0"} | asked,
    )
    kept = {key: value for key, value in os.environ.items() if key.startswith(_KEPT_VARIABLES)}
    try:
        with submitit.helpers.clean_env(), redirect_stderr(io.StringIO()):  # It prints what it also raises.
            os.environ.update(kept)
            first = executor.submit_array(calls)[0]
    except (submitit.core.utils.FailedJobError, submitit.core.utils.FailedSubmissionError) as error:
        raise InputError(" ".join(str(error).split())) from None
    return str(first.job_id).partition("_")[0]
