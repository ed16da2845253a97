"""The work of a study of forgetting, as functions for `function:`.

Each takes `start` (a model) and text sources as settings. Every other setting is a field of `Options`.
"""

import json
from pathlib import Path
from typing import Any

from nullarm import Run
from nullarm.errors import InputError
from nullarm.lm import Example, LanguageModel, digest, encode, load, read, save
from nullarm.protect.evaluation import compare, loss
from nullarm.protect.keep import keep_examples, keep_rows, write_own
from nullarm.protect.masks import Scores
from nullarm.protect.options import Options
from nullarm.protect.scoring import check_selector, score_neurons
from nullarm.protect.training import tune

SCORES = "scores.npz"
KNOWN_LOSSES = "held-out.json"
NOT_OPTIONS = ("start", "keep", "data", "keep_test", "data_test", "held_out", "selector", "kl", "against")


class Work:
    """A run's model, options and texts."""

    def __init__(self, run: Run, **fixed: Any) -> None:
        self.settings = run.settings
        given = {name: value for name, value in run.settings.items() if name not in NOT_OPTIONS}
        given = {name: value for name, value in given.items() if value is not None}
        self.given = {**given, "seed": run.seed, **fixed}
        self.options = Options(**self.given)
        self.lm = self.load()

    def load(self) -> LanguageModel:
        return load(self.settings["start"], self.options, self.options.max_length)

    def examples(self, setting: str) -> list[Example]:
        source = self.settings.get(setting)
        if source is None and setting != "data":
            raise InputError(f"The study needs a setting `{setting}`: held-out text, as a path or a source.")
        return [] if source is None else encode(self.lm, read(source), self.options, f"`{setting}`")

    def keep(self, more_rows: int = 0) -> list[Example]:
        if (source := self.settings.get("keep")) is None:
            return []
        return keep_examples(self.lm, keep_rows(source), self.options, self.options, more_rows)

    def tune(self) -> None:
        self.options = Options.keeping(self.settings.get("keep"), **self.given)
        if not (data := self.examples("data")):
            raise InputError("The study needs a setting `data`: the text to train on.")
        keep = self.keep(self.options.replayed_rows(len(data))) if self.options.needs_keep else []
        tune(self.lm, data, keep, self.options)

    def scores(self) -> Scores:
        selector = self.settings["selector"]
        check_selector(selector, self.settings.get("keep"), self.settings.get("data"))
        return score_neurons(self.lm, selector, self.keep(), self.examples("data"), self.options)

    def starting_loss(self, examples: list[Example]) -> float:
        """As `learn` recorded it for these very tokens, or else computed now."""
        path = Path(self.settings["start"], KNOWN_LOSSES)
        known = json.loads(path.read_text("utf-8")) if path.exists() else {}
        return float(known.get(digest(examples)) or loss(self.lm, examples))


def learn(run: Run) -> None:
    """The phase on task A. Saves the model, with its loss on each of `held_out` for all runs to share."""
    work = Work(run, method="none")
    sets = [encode(work.lm, read(source), work.options) for source in run.settings["held_out"]]
    before = loss(work.lm, sets[0])
    work.tune()
    save(work.lm, run.out)
    losses = {digest(examples): loss(work.lm, examples) for examples in sets}
    (run.out / KNOWN_LOSSES).write_text(json.dumps(losses), "utf-8")
    run.log(gain=before - losses[digest(sets[0])])


def train(run: Run) -> None:
    """The phase on task B. Logs `forgetting` on `keep_test` (with `kl`, if set) and `gain` on `data_test`."""
    work = Work(run)
    old, new = work.examples("keep_test"), work.examples("data_test")
    before = [work.starting_loss(examples) for examples in (old, new)]
    work.tune()
    run.log(gain=before[1] - loss(work.lm, new))
    if run.settings.get("kl"):
        compared = compare(work.load(), work.lm, old)
        run.log(forgetting=compared.change, kl=compared.kl)
    else:
        run.log(forgetting=loss(work.lm, old) - before[0])


def write(run: Run) -> None:
    """Writes `own.jsonl`: what `keep: self` would write, or the model's answers to the lines of `data`."""
    work = Work(run)
    asked = Path(run.settings["data"]).read_text("utf-8-sig").splitlines() if "data" in run.settings else None
    rows = write_own(work.lm, work.options.tokens(work.lm), asked=asked)
    lines = (json.dumps({"text" if isinstance(row, str) else "messages": row}) + "\n" for row in rows)
    (run.out / "own.jsonl").write_text("".join(lines), "utf-8")
    run.log(rows=len(rows))


def score(run: Run) -> None:
    """Writes `scores.npz` for `selector`, and logs how well a sketch had settled."""
    scores = Work(run).scores()
    scores.save(run.out / SCORES)
    if margins := scores.about.get("margins"):
        run.log(margins[-1], converged=float(scores.about["converged"]))


def agreement(run: Run) -> None:
    """How alike the scores in the folders `scores` and `against` are."""
    first, second = (Scores.load(Path(run.settings[name], SCORES)) for name in ("scores", "against"))
    run.log(first.agreement(second))
