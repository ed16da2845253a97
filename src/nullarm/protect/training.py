"""Fine-tuning with any method, from text to a saved model."""

import json
import logging
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from nullarm.errors import InputError
from nullarm.lm import (
    Checkpoint,
    Example,
    LanguageModel,
    Source,
    backward_nll,
    digest,
    encode,
    fit,
    load,
    read,
    save,
)
from nullarm.protect import selectors
from nullarm.protect.guard import Guard
from nullarm.protect.keep import SELF, first, keep_examples, keep_rows
from nullarm.protect.layout import blocks, trained_layers
from nullarm.protect.masks import Hold, Scores, roll_back
from nullarm.protect.options import MASKS, SHIELDS, Options
from nullarm.protect.rates import default_rate
from nullarm.protect.rivals import Elastic, low_rank, replayed
from nullarm.protect.scoring import score_neurons
from nullarm.protect.shield import Shield
from nullarm.record.places import make_folder

log = logging.getLogger(__name__)
RECORD = "protect.json"
CHECKPOINT = "checkpoint.state"
FORMAT = 1


@dataclass(frozen=True)
class Trained:
    """What a run did."""

    method: str
    lr: float
    precision: str | None
    steps: int
    resumed_at: int
    tokens: int  # Of the data, in the steps after `resumed_at`. Replayed rows are not counted.
    seconds: float  # For those steps.
    losses: list[float]


def make_guard(lm: LanguageModel, data: list[Example], keep: list[Example], options: Options) -> Guard | None:
    """The shield or the mask that the method calls for, on the weights that now require gradients."""
    if options.method in SHIELDS:
        return Shield(lm, first(keep, options.tokens(lm)), options)
    if options.mask is not None:
        budget = options.budget if "budget" in options.model_fields_set else None
        return Hold(blocks(lm.model), Scores.load(options.mask).mask(budget))
    if options.method in MASKS:
        return Hold(blocks(lm.model), score_neurons(lm, options.method, keep, data, options).mask())
    return None


def tune(
    lm: LanguageModel,
    data: list[Example],
    keep: list[Example],
    options: Options,
    checkpoint: Checkpoint | None = None,
) -> Trained:
    """Train a loaded model in place."""
    mlps, layers = blocks(lm.model), trained_layers(lm.model, options.layers)
    lr = options.lr or default_rate(lm.model, lora=bool(options.rank))
    steps = options.length(len(data))
    with ExitStack() as stack:
        if options.rank:
            stack.enter_context(low_rank(lm, layers, options.rank, options.seed))
        else:
            lm.train_only(layer.weight for layer in layers.values())
        weights = [parameter for parameter in lm.parameters() if parameter.requires_grad]
        guard = make_guard(lm, data, keep, options)
        lm.train_only(weights)  # Scoring may have frozen them.
        optimizer = options.optimizer(weights, lr)
        if guard:
            guard.attach(optimizer)
            stack.callback(guard.remove)
        elastic, start = None, {}
        if options.method == "ewc":
            elastic = Elastic(lm, weights, first(keep, options.tokens(lm)), options.ewc_weight)
        if options.method == "rollback":
            start = {layer: layer.weight.detach().clone() for layer in layers.values()}

        def backward(step: int) -> Tensor:
            old = replayed(keep, options.replayed_a_step(len(keep), steps), step, options.seed)
            loss = backward_nll(lm, options.batch(data, step) + old)
            if elastic:
                elastic.add_gradient()
            return loss

        log.info("training %d steps with method %s at rate %g in %s", steps, options.method, lr, lm.precision)
        progress = fit(optimizer, backward, steps, options, checkpoint)
    if start:
        change = {layer: layer.weight.detach() - before for layer, before in start.items()}
        roll_back(mlps, start, selectors.movement(mlps, change).mask(options.budget))
    tokens = sum(
        len(row.tokens) for step in range(progress.resumed_at, steps) for row in options.batch(data, step)
    )
    return Trained(
        options.method,
        lr,
        lm.precision,
        steps,
        progress.resumed_at,
        tokens,
        progress.seconds,
        progress.losses,
    )


def _claim(out: Path) -> None:
    """The folder must be new, empty, or an unfinished run's."""
    if (out / RECORD).exists():
        raise InputError(f"{out} already holds a finished model. Choose another `--out`, or delete it.")
    if out.is_dir() and not (out / CHECKPOINT).exists():
        others = [file.name for file in out.iterdir() if file.name != "checkpoint.partial"]
        if others:
            raise InputError(f"{out} is not empty (it holds {min(others)}). Give a new or empty folder.")
    make_folder(out)


def train(
    model: str | Path, data: Source, out: str | Path, keep: Source | None = None, **options: Any
) -> Trained:
    """Fine-tune `model` on `data` while keeping what it does on `keep`, and save it in `out`.

    The same call resumes an interrupted run. `options` are the fields of `Options`.
    """
    chosen, out = Options.keeping(keep, **options), Path(out)
    kept, rows = keep_rows(keep), read(data)
    masked = Scores.load(chosen.mask).digest() if chosen.mask else None
    _claim(out)
    lm = load(model, chosen, chosen.max_length)
    blocks(lm.model)
    examples = encode(lm, rows, chosen)
    keep_set = (
        keep_examples(lm, kept, chosen, chosen, chosen.replayed_rows(len(examples)))
        if chosen.needs_keep
        else []
    )
    recipe = {
        **chosen.model_dump(exclude={"device", "pass_tokens", "checkpoint_every", "moments_gb"}),
        "model": str(Path(model).resolve() if Path(model).exists() else model),
        "data": digest(examples),
        "keep": (digest(keep_set) if kept else SELF) if keep_set else None,
        "mask": masked,
    }
    trained = tune(
        lm, examples, keep_set, chosen, Checkpoint(out / CHECKPOINT, recipe, chosen.checkpoint_every)
    )
    save(lm, out)
    record = {"format": FORMAT, "recipe": recipe, **asdict(trained)}
    (out / RECORD).write_text(json.dumps(record, indent=1) + "\n", "utf-8")
    (out / CHECKPOINT).unlink(missing_ok=True)
    return trained
