"""Runs real training code under the probe, in forks of one process that has imported the libraries once."""

import gc
import multiprocessing
import os
import sys
import tempfile
import textwrap
import types
from pathlib import Path

from nullarm.probe import process as probe
from nullarm.probe.merge import collect
from nullarm.probe.observation import Watch

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        "torch", "torch._dynamo", "transformers.models.llama.modeling_llama", "peft",
        "trl.trainer.sft_trainer", "trl.trainer.dpo_trainer", "lightning", "nullarm.run.function", "pytest",
    ]
)  # fmt: skip


def _child(watch, code, names, watched):
    import torch

    gc.freeze()  # A full collection would copy every page of the parent.
    os.chdir(watch.root)
    torch.set_num_threads(1)
    torch.default_generator.seed()  # Forks share a state, which would make unseeded code look seeded.
    if watched:
        probe.start(watch)
    script = sys.modules["script"] = types.ModuleType("script")  # torch.compile may import it.
    vars(script).update(names)
    exec(code, vars(script))
    probe.finish()


def observe(code, root, *, names=None, out=None, watched=True, **options):
    """The observation of `code`, run in the folder `root` with `names` as globals."""
    with tempfile.TemporaryDirectory() as scratch:
        watch = Watch(scratch, str(root), str(out or Path(root, "out")), **options)
        child = _context.Process(target=_child, args=(watch, textwrap.dedent(code), names or {}, watched))
        child.start()
        child.join()
        assert child.exitcode == 0
        return collect(watch)
