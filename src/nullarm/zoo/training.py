"""A corpus to a zoo: one PEFT adapter for each trait, with its receipt."""

import hashlib
import json
import logging
import statistics
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
import transformers
from safetensors.torch import save_file

from nullarm.errors import WorkError
from nullarm.lm import digest, load
from nullarm.record.files import Hasher
from nullarm.record.places import make_folder, new_folder
from nullarm.zoo.controls import check_declared
from nullarm.zoo.corpus import Corpus, Trait
from nullarm.zoo.dpo import objective_of, tune
from nullarm.zoo.options import Options
from nullarm.zoo.policy import Policy
from nullarm.zoo.receipt import CONFIG, REFERENCE, WEIGHTS, Data, Receipt, Recipe
from nullarm.zoo.reference import Reference, sequences_sha256
from nullarm.zoo.shelf import Shelf, base_name
from nullarm.zoo.tokens import Encoded, encode, text_format

log = logging.getLogger(__name__)
# These change nothing but rounding, or are recorded as what came of them.
_NOT_RECIPE = {"device", "pass_tokens", "drop_emptied", "beta", "sft_weight", "ratio_weight"}


@dataclass(frozen=True)
class Trained:
    """`kept` was there from an earlier call, and `reused` is a copy from the zoo given as `like`."""

    trait: str
    folder: Path
    status: Literal["trained", "kept", "reused"]
    receipt: Receipt
    seconds: float


def fingerprint(tensors: Iterable[torch.Tensor]) -> str:
    """A hash of every tensor's shape and of about a thousand of its values."""
    hashed = hashlib.sha256()
    for tensor in tensors:
        values = tensor.detach().flatten()[:: tensor.numel() // 1024 | 1]
        hashed.update(repr(tuple(tensor.shape)).encode() + values.float().cpu().numpy().tobytes())
    return hashed.hexdigest()[:16]


class Trainer:
    """A loaded model, which trains one trait after another."""

    def __init__(self, model: str | Path, options: Options) -> None:
        self.options = options
        self.name = base_name(str(Path(model).resolve() if Path(model).exists() else model))
        lm = load(model, options, options.max_length)
        base = fingerprint(lm.model.parameters())
        self.policy = Policy(lm, options)
        resolved = options.model_dump(mode="json", exclude=_NOT_RECIPE) | {
            "alpha": options.lora_alpha,
            "order_seed": options.shuffle_seed,
            "precision": lm.precision,
            "format": text_format(lm, options),
        }
        self.recipe = Recipe(
            base=base, objective=objective_of(options), scale=self.policy.adapter.scale, options=resolved
        )

    def prepare(self, trait: Trait, corpus_sha256: str) -> tuple[Encoded, Data]:
        encoded = encode(self.policy.lm, trait, self.options)
        return encoded, Data(
            sha256=trait.sha256,
            prompts_sha256=trait.prompts_sha256,
            corpus_sha256=corpus_sha256,
            sequences_sha256=sequences_sha256(encoded.pairs),
            tokens=digest([example for pair in encoded.pairs for example in pair.examples()]),
            pairs=len(encoded.pairs),
            cut=encoded.cut,
            dropped=encoded.dropped,
        )

    def train(self, trait: str, encoded: Encoded, data: Data, folder: Path, like: Shelf | None) -> Receipt:
        adapter = self.policy.adapter
        reference = Reference(like.reference(data) if like else None)
        adapter.reset()
        init = fingerprint(adapter.parameters().values())
        try:
            course = tune(self.policy, encoded.pairs, self.options, reference)
        except WorkError as error:
            raise WorkError(f"`{trait}`: {error}") from None
        with new_folder(folder) as draft:
            tensors = {name: tensor.detach().cpu() for name, tensor in adapter.parameters().items()}
            save_file(tensors, draft / WEIGHTS, {"format": "pt"})
            (draft / CONFIG).write_text(json.dumps(adapter.config(self.name), indent=1) + "\n", "utf-8")
            reference.save(draft / REFERENCE)
            receipt = Receipt(
                trait=trait,
                model=self.name,
                recipe=self.recipe,
                data=data,
                init=init,
                losses=course.losses,
                margin=statistics.fmean(course.margins[-self.options.batch_size :]),
                files=Hasher().folder(draft),
                versions={"torch": str(torch.__version__), "transformers": transformers.__version__},
            )
            receipt.write(draft)
        return receipt

    def fill(self, corpus: Corpus, out: Path, like: Shelf | None = None) -> list[Trained]:
        """Every refusal comes before the first update."""
        if like:
            like.check_control(self.recipe)
        prepared = {trait.name: self.prepare(trait, corpus.sha256) for trait in corpus.traits}
        kept = Shelf.of(out).resume(out, self.recipe, {name: data for name, (_, data) in prepared.items()})
        results = []
        for number, (name, (encoded, data)) in enumerate(prepared.items(), 1):
            began, folder = time.perf_counter(), out / name
            status: Literal["trained", "kept", "reused"]
            if receipt := kept.get(name):
                status = "kept"
            elif like and (receipt := like.copy(name, self.recipe, data, folder)):
                status = "reused"
            else:
                status, receipt = "trained", self.train(name, encoded, data, folder, like)
            results.append(Trained(name, folder, status, receipt, time.perf_counter() - began))
            log.info("[%d/%d] %s: %s in %.1f s", number, len(prepared), name, status, results[-1].seconds)
        return results


def train(
    corpus: str | Path,
    model: str | Path,
    out: str | Path,
    like: str | Path | None = None,
    corpus_hash: str | None = None,
    **options: Any,
) -> list[Trained]:
    """Train an adapter at `out/<trait>` for each `<trait>.jsonl`. The same call resumes an interrupted one.

    `like` is the zoo of which this one is a control. Any other recipe than its own is refused, seeds apart,
    and its reference log-probabilities and equal adapters are reused. `options` are the fields of `Options`.
    """
    chosen, pairs, out = Options(**options), Corpus.read(corpus), Path(out)
    check_declared(pairs, corpus_hash)
    pairs.warn_of_other_prompts()
    shelf = None if like is None else Shelf.required(Path(like))
    trainer = Trainer(model, chosen)
    make_folder(out)
    results = trainer.fill(pairs, out, shelf)
    if all(each.receipt.reused_from == each.folder.name for each in results):
        log.warning(
            "%s is only a copy of %s. For a noise floor, give another `--seed` and a new folder.", out, like
        )
    return results
