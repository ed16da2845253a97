"""Any selector by name."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import nn

from nullarm.errors import InputError, nearest
from nullarm.lm import Example, LanguageModel, Source, backward_nll, encode, fit, load, read
from nullarm.protect import selectors
from nullarm.protect.curvature import Change, curvature
from nullarm.protect.keep import first, keep_examples, keep_rows
from nullarm.protect.layout import Block, blocks
from nullarm.protect.ledger import ledger
from nullarm.protect.masks import Scores
from nullarm.protect.options import NEEDS_DATA, NEEDS_KEEP, SELECTORS, Scoring
from nullarm.protect.rates import default_rate
from nullarm.record.places import make_folder


def look_ahead(
    lm: LanguageModel, mlps: list[Block], data: Sequence[Example], options: Scoring, steps: int | None = None
) -> Change:
    """How the MLPs change in the first `steps` steps of an unprotected run. The model is left as it was."""
    layers = [layer for block in mlps for layer in block.layers]
    own = {layer: layer.weight for layer in layers}
    for layer in layers:
        layer.weight = nn.Parameter(layer.weight.detach().clone())
    copies = [layer.weight for layer in layers]
    lm.train_only(copies)
    optimizer = options.optimizer(copies, default_rate(lm.model))
    length = max(options.length(len(data)), steps or 0)
    try:
        fit(optimizer, lambda step: backward_nll(lm, options.batch(data, step)), length, options, until=steps)
        return {layer: layer.weight.detach() - own[layer].detach() for layer in layers}
    finally:
        for layer in layers:
            layer.weight = own[layer]


def score_neurons(
    lm: LanguageModel, selector: str, keep: list[Example], data: list[Example], options: Scoring
) -> Scores:
    """The scores of a model that is already loaded."""
    mlps = blocks(lm.model)
    sample = first(keep, options.tokens(lm))
    if selector == "random":
        scores = selectors.random(mlps, options.seed)
    elif selector == "crowding":
        scores = selectors.crowding(mlps)
    elif selector in ("footprint", "join"):
        half = options.tokens(lm) // 2
        scores = selectors.footprint(lm, mlps, sample, first(sample, half) + first(data, half))
        scores = selectors.join(selectors.crowding(mlps), scores) if selector == "join" else scores
    elif selector == "fisher":
        scores = selectors.fisher(lm, mlps, sample)
    elif selector == "ledger":
        scores = ledger(lm, mlps, sample, options.ledger_form, options.probe_tokens, options.seed)
    elif selector == "movement":
        scores = selectors.movement(mlps, look_ahead(lm, mlps, data, options))
    else:
        change = look_ahead(lm, mlps, data, options, options.lookahead if selector == "lookahead" else None)
        draws = [options.draws, 2 * options.draws, 4 * options.draws]
        scores = curvature(lm, mlps, change, first(keep, options.probe_tokens), options.seed, draws)
    return Scores(scores.values, {"selector": selector, "budget": options.budget, **scores.about})


def check_selector(selector: str, keep: Source | None, data: Source | None) -> None:
    if selector not in SELECTORS:
        raise InputError(f"There is no selector `{selector}`. {nearest(selector, SELECTORS)}")
    if keep is None and selector in NEEDS_KEEP:
        raise InputError(f"`{selector}` needs the text to keep. Give `--keep FILE`, or `--keep self`.")
    if data is None and selector in NEEDS_DATA:
        raise InputError(
            f"`{selector}` takes training steps, so it needs the new task's text. Give `--data`."
        )


def score(
    model: str | Path,
    selector: str,
    keep: Source | None = None,
    data: Source | None = None,
    out: str | Path | None = None,
    **options: Any,
) -> Scores:
    """Score every MLP neuron. With `out`, write the scores and their mask to that new `.npz` file."""
    scoring = Scoring(**options)
    check_selector(selector, keep, data)
    if out is not None:
        if Path(out).exists():
            raise InputError(f"{out} already exists. Choose another name, or delete it.")
        make_folder(Path(out).parent)
    kept, rows = keep_rows(keep), [] if data is None else read(data)
    lm = load(model, scoring, scoring.max_length)
    blocks(lm.model)
    keep_set = keep_examples(lm, kept, scoring, scoring) if selector in NEEDS_KEEP else []
    scores = score_neurons(lm, selector, keep_set, encode(lm, rows, scoring) if rows else [], scoring)
    if out is not None:
        scores.save(Path(out))
    return scores
