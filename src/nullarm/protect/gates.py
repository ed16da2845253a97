"""The lookahead ladder's four checks of its own machinery, as functions for a study's steps."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from nullarm import Run
from nullarm.lm import Example, save
from nullarm.protect.evaluation import loss
from nullarm.protect.layout import blocks
from nullarm.protect.ledger import ledger
from nullarm.protect.masks import Scores
from nullarm.protect.reference import slow_ledger
from nullarm.protect.scoring import look_ahead
from nullarm.protect.selectors import movement
from nullarm.protect.steps import SCORES, Work


def mask_reproduces(run: Run) -> None:
    """G1. Scores again from nothing, and logs the share of layers whose mask is that of `against`."""
    again, recorded = Work(run).scores(), Scores.load(Path(run.settings["against"], SCORES))
    masks = again.mask(), recorded.mask()
    same = [np.array_equal(mask_N, masks[1][name]) for name, mask_N in masks[0].items()]
    run.log(again.agreement(recorded), same_layers=float(np.mean(same)))


def ledger_is_exact(run: Run) -> None:
    """G2. The worst relative error against brute force: three layers, eight rows, 64 neurons."""
    work = Work(run)
    mlps, rows, form = blocks(work.lm.model), work.keep()[:8], work.options.ledger_form
    scores = ledger(work.lm, mlps, rows, form, sum(len(row.tokens) for row in rows), run.seed)
    errors = []
    for block in (mlps[0], mlps[len(mlps) // 2], mlps[-1]):
        neurons = np.random.default_rng(run.seed).permutation(block.size)[:64]
        slow = np.array(slow_ledger(work.lm, block, rows, form, neurons.tolist()))
        errors.append(
            np.abs(scores.values[block.name][neurons] - slow) / np.maximum(slow, 1e-3 * slow.mean())
        )
    run.log(error=float(np.max(errors)))


@torch.no_grad()
def _plain_loss(folder: str | Path, examples: list[Example], device: torch.device) -> float:
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).to(device)
    total = 0.0
    for row in examples:
        ids, labels = (torch.tensor([column], device=device) for column in (row.tokens, row.labels))
        total += float(model(ids, labels=labels).loss) * row.supervised
    return total / sum(row.supervised for row in examples)


def endpoint_reproduces(run: Run) -> None:
    """G3. Repeats the run in `against`, and measures it both our way and with plain `transformers`."""
    work = Work(run)
    recorded = json.loads(Path(run.settings["against"], "metrics.json").read_text("utf-8"))["forgetting"]
    held_out = work.examples("keep_test")
    before = loss(work.lm, held_out)
    work.tune()
    ours = loss(work.lm, held_out) - before
    with TemporaryDirectory(dir=run.out) as folder:
        save(work.lm, Path(folder))
        old, new = (_plain_loss(model, held_out, work.lm.device) for model in (run.settings["start"], folder))
    run.log(rerun_gap=abs(ours - recorded), evaluator_gap=abs(new - old - ours))


def capture_is_stable(run: Run) -> None:
    """G4. Whether two one-step captures agree, and the median movement after 1, 4 and 16 steps."""
    work = Work(run)
    mlps, data = blocks(work.lm.model), work.examples("data")
    moves = [movement(mlps, look_ahead(work.lm, mlps, data, work.options, steps)) for steps in (1, 1, 4, 16)]
    run.log(moves[0].agreement(moves[1]))
    for steps, scores in zip((1, 4, 16), moves[1:], strict=True):
        run.log(f"moved_{steps}", float(np.median(np.concatenate(list(scores.values.values())))))
