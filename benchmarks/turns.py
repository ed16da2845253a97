"""Timing trainers side by side: each run in a process of its own, on a GPU if torch sees one.

On a CPU, times are CPU seconds of one thread and memory is the process's. On a GPU, times are by the clock,
and memory is the most that torch allocated there.
"""

import gc
import multiprocessing
import os
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

os.environ |= {"OMP_NUM_THREADS": "1", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
import torch

GPU = torch.cuda.is_available()
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(
    ["torch._dynamo", "transformers.modeling_utils", *["trl.trainer.dpo_trainer", "nullarm.lm"] * GPU]
)


def clock():
    if not GPU:
        return time.process_time()
    torch.cuda.synchronize()
    return time.perf_counter()


def timed(work):
    began = clock()
    work()
    return clock() - began


def _with_peak(work):
    gc.freeze()  # A full collection would copy every page of the process that this was forked from.
    result, host = work(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return result, (torch.cuda.max_memory_allocated() if GPU else host) / 2**30


def compare(contenders, repeats, unit):
    """Print each one's median rate and memory, and how many times faster the first is in each turn."""
    runs = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, work in contenders.items():
            with ProcessPoolExecutor(1, _forks) as process:
                try:
                    runs[name].append(process.submit(_with_peak, work).result())
                except torch.OutOfMemoryError:
                    runs[name].append((float("nan"), float("nan")))
    for name, own in runs.items():
        rate, peak = map(statistics.median, zip(*own, strict=True))
        ratios = ", ".join(f"{a[0] / b[0]:.2f}" for a, b in zip(next(iter(runs.values())), own, strict=True))
        print(f"  {name:40} {rate:9.2f} {unit}/s  {peak:5.2f} GiB  ({ratios})", flush=True)
