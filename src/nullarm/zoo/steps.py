"""The work of a zoo's study, as functions for `function:`.

Those that train take the inputs `model` and `nulls`, and `data` and `like` as settings. Each other
setting is a field of `Options`. They record `corpus.kind`: which of the manifest's corpora they got.
"""

import statistics
from dataclasses import replace
from pathlib import Path

from nullarm import Run, fact
from nullarm.errors import RefusedError, some
from nullarm.zoo.controls import REAL, SEED_PAIRED, Manifest, build_nulls
from nullarm.zoo.corpus import Corpus
from nullarm.zoo.decomposition import decompose
from nullarm.zoo.dpo import tune
from nullarm.zoo.geometry import gram
from nullarm.zoo.options import Options
from nullarm.zoo.receipt import Recipe, differences
from nullarm.zoo.reference import Reference
from nullarm.zoo.shelf import Shelf
from nullarm.zoo.training import Trainer

GRAM = "gram.npz"
RECIPE = "recipe.json"


def _trainer(run: Run, corpus: Corpus) -> Trainer:
    manifest = Manifest.read(run.inputs["nulls"])
    fact("corpus.kind", " and ".join(sorted({manifest.kind(trait) for trait in corpus.traits})))
    given = {name: value for name, value in run.settings.items() if name not in ("data", "like")}
    return Trainer(run.inputs["model"], Options(**{"seed": run.seed, **given}))


def nulls(run: Run) -> None:
    """The control corpora of the input `corpus`."""
    build_nulls(run.inputs["corpus"], run.out, run.seed)


def trial(run: Run) -> None:
    """Read all of an arm's corpus and take one update, so that its facts are judged before it is trained."""
    corpus = Corpus.read(run.settings["data"])
    trainer = _trainer(run, corpus)
    first, *_ = [
        trainer.prepare(trait, corpus.sha256)[0].pairs[: trainer.options.batch_size]
        for trait in corpus.traits
    ]
    trainer.policy.adapter.reset()
    tune(trainer.policy, first, trainer.options.model_copy(update={"epochs": 1, "steps": None}), Reference())
    (run.out / RECIPE).write_text(trainer.recipe.model_dump_json(indent=1), "utf-8")


def adapter(run: Run) -> None:
    """Train the one trait whose file is `data`. Its folder is the PEFT adapter."""
    corpus = Corpus.read(run.settings["data"])
    trainer, (trait,) = _trainer(run, corpus), corpus.traits
    like = Shelf.required(Path(run.settings["like"])) if run.settings.get("like") else None
    if like:
        like.check_control(trainer.recipe)
    receipt = trainer.train(trait.name, *trainer.prepare(trait, corpus.sha256), run.out, like)
    run.log(margin=receipt.margin, loss=receipt.losses[-1])


def analyse(run: Run) -> None:
    """An arm's Gram matrix and tests. Adapters in `zoo` are found by their pairs' hash, and named by file.

    So the permuted arm takes the real arm's adapters, provided that its own trial ran the same recipe.
    """
    corpus, shelf = Corpus.read(run.settings["data"]), Shelf.required(Path(run.settings["zoo"]))
    recipe = Recipe.model_validate_json((run.inputs["trial"] / RECIPE).read_bytes())
    folders = []
    for trait in corpus.traits:
        found = [folder for folder, receipt in shelf.receipts.items() if receipt.data.sha256 == trait.sha256]
        if not found:
            raise RefusedError(f"No adapter in `zoo` was trained on {trait.path}. Point `zoo` at this arm's.")
        folders.append(next((folder for folder in found if folder.name == trait.name), found[0]))
        if changes := differences(recipe.facts(), shelf.receipts[folders[-1]].recipe.facts()):
            raise RefusedError(f"This arm's recipe is not that of the adapters in `zoo`: {some(changes)}.")
    names = [trait.name for trait in corpus.traits]
    reused = [folder.name != name for folder, name in zip(folders, names, strict=True)]
    matrix = replace(gram(folders), names=names, zoos=None, reused=reused)
    matrix.save(run.out / GRAM)
    result = decompose(matrix, run.inputs["corpus"], seed=run.seed)
    for prefix, view in (("", result.residual), ("raw.", result.raw)):
        for name, test in view.tests().items():
            if test.p is not None:
                run.log({f"{prefix}{name}": test.estimate, f"{prefix}{name}_p": test.p})
    run.log(participation_ratio=result.participation_ratio, margin=statistics.fmean(matrix.margins or ()))


def summary(run: Run) -> None:
    """Writes `report.html`: `real` against its `twins` from another seed, and the runs in `controls`."""
    zoos = {
        REAL: Shelf.required(Path(run.settings["real"])),
        SEED_PAIRED: Shelf.required(Path(run.settings["twins"])),
    }
    homes = {folder: arm for arm, shelf in zoos.items() for folder in shelf.receipts}
    matrix = replace(gram(homes), zoos=list(homes.values()))
    matrix.save(run.out / GRAM)
    controls = {arm: Path(folder, GRAM) for arm, folder in run.settings["controls"].items()}
    result = decompose(
        matrix, run.inputs["corpus"], nulls=controls, seed=run.seed, report=run.out / "report.html"
    )
    (run.out / "decomposition.json").write_text(result.model_dump_json(indent=1), "utf-8")
    run.log({f"ranks_above.{arm}": found.ranks_above for arm, found in result.nulls.items()})
    for twins in result.cross_seed[:1]:
        run.log(twin_share=twins.nearest_is_twin / twins.twins, twin_cosine=twins.twin_cosine)
        if twins.correlation is not None:
            run.log(cross_seed_correlation=twins.correlation)
