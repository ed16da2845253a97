"""`nullarm zoo`: many adapters, their null controls and their geometry."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from nullarm.cli.method import Device, Json, Precision, given, logged, option, working
from nullarm.errors import InputError, RefusedError

app = typer.Typer(help="Train many adapters, and test the structure among them.", no_args_is_help=True)

Corpus = Annotated[Path, typer.Argument(help="A folder of <trait>.jsonl: prompt, chosen, rejected.")]


def _flag(name: str, text: str) -> object:
    return typer.Option(name, help=text)


@app.command()
def nulls(
    corpus: Corpus,
    out: Annotated[Path, option("A new folder for shuffled/, permuted/, seed-paired/ and manifest.json.")],
    seed: Annotated[int, option("The same seed gives the same corpora. Default: 0.")] = 0,
    check: Annotated[bool, _flag("--check", "Write nothing: check --out against the corpus.")] = False,
    as_json: Json = False,
) -> None:
    """Write the three control corpora, and check them against their source."""
    from nullarm import zoo
    from nullarm.cli.output import say

    with logged():
        manifest = zoo.check_nulls(corpus, out) if check else zoo.build_nulls(corpus, out, seed)
    if as_json:
        typer.echo(manifest.model_dump_json())
        return
    traits, flipped = len(manifest.permutation), sum(map(len, manifest.flipped.values()))
    say(f"{'Checked' if check else 'Wrote and checked'} {out}, for {traits:,} traits:")
    say(f"  shuffled     {flipped:,} pairs flipped, half of each trait's")
    say("  permuted     each name has another trait's pairs")
    say(f"  seed-paired  a copy: train it with another --seed\nCorpus hash: {manifest.sha256['real'].corpus}")


@app.command()
def train(
    context: typer.Context,
    corpus: Corpus,
    model: Annotated[str, option("The base model's folder, or its name on the hub.")],
    out: Annotated[Path, option("The zoo's folder. Adapters that are finished there are kept.")],
    rank: Annotated[int | None, option("Default: 64.")] = None,
    alpha: Annotated[float | None, option("Default: twice the rank.")] = None,
    rslora: Annotated[bool, _flag("--rslora", "Scale by alpha / √rank, not alpha / rank.")] = False,
    batch_size: Annotated[int | None, option("Pairs a step. Default: 32.")] = None,
    lr: Annotated[float | None, option("The peak rate. Default: 5e-5.")] = None,
    seed: Annotated[int | None, option("Draws the initial A, which all adapters share. Default: 0.")] = None,
    order_seed: Annotated[int | None, option("Shuffles the pairs. Default: as --seed.")] = None,
    epochs: Annotated[int | None, option("Default: 1.")] = None,
    schedule: Annotated[str | None, option("cosine (default), linear or constant.")] = None,
    warmup: Annotated[
        float | None, option("The share of steps in which the rate rises. Default: 0.05.")
    ] = None,
    beta: Annotated[float | None, option("DPO's temperature. Default: 0.1.")] = None,
    sft_weight: Annotated[float | None, option("Of the likelihood of `chosen`. Default: 0.1.")] = None,
    ratio_weight: Annotated[float | None, option("Of the squared log-ratio. Default: 0.001.")] = None,
    format: Annotated[
        str | None, option("Strings as chat or plain. Default: chat if there is a template.")
    ] = None,
    max_length: Annotated[int | None, option("Tokens in a prompt and one completion. Default: 1024.")] = None,
    drop_emptied: Annotated[
        bool, _flag("--drop-emptied", "Leave out pairs that truncation empties.")
    ] = False,
    like: Annotated[
        Path | None, option("The zoo that this is a control of: match it, and reuse its work.")
    ] = None,
    corpus_hash: Annotated[str | None, option("Refuse a corpus that has another hash.")] = None,
    device: Device = None,
    precision: Precision = None,
    pass_tokens: Annotated[int | None, option("Tokens in one forward pass. Fewer need less memory.")] = None,
    as_json: Json = False,
) -> None:
    """Train one PEFT adapter for each trait, at OUT/<trait>."""
    from nullarm import zoo
    from nullarm.cli.output import say

    with working("zoo train"):
        results = zoo.train(**given(context))
    if as_json:
        adapters = {
            each.trait: {"status": each.status, "seconds": each.seconds, **each.receipt.model_dump()}
            for each in results
        }
        typer.echo(json.dumps({"out": str(out), "adapters": adapters}))
        return
    counts = Counter(each.status for each in results)
    say(f"Adapters in {out}: {', '.join(f'{count:,} {status}' for status, count in counts.items())}.")


@app.command()
def gram(
    adapters: Annotated[list[str], typer.Argument(help="PEFT LoRA folders, folders of them, or hub names.")],
    out: Annotated[Path, option("The .npz file to write, with the arrays `names` and `gram`.")],
    same_base: Annotated[bool, _flag("--same-base", "The base models are one, under several names.")] = False,
    unmatched: Annotated[bool, _flag("--unmatched", "Allow receipts with different objectives.")] = False,
    lora_only: Annotated[bool, _flag("--lora-only", "Ignore saved tensors other than A and B.")] = False,
    as_json: Json = False,
) -> None:
    """Write the exact inner products of the adapters' weight updates."""
    from nullarm import zoo
    from nullarm.cli.output import say

    with logged():
        result = zoo.gram(adapters, out, same_base=same_base, unmatched=unmatched, lora_only=lora_only)
    if as_json:
        typer.echo(json.dumps({"out": str(out), "names": result.names, "groups": result.groups}))
        return
    groups = len(set(result.groups or ()))
    say(f"Wrote {out}: {len(result.names):,} adapters, from {groups:,} initialisation{'s' * (groups > 1)}.")


@app.command()
def decompose(
    context: typer.Context,
    matrix: Annotated[Path, typer.Argument(help="An .npz from `zoo gram`, or CSV with names on both axes.")],
    labels: Annotated[Path | None, option("CSV with trait,factor,keyed, or the corpus's folder.")] = None,
    null: Annotated[list[str] | None, option("A null arm's matrix, as FILE or NAME=FILE. Repeat it.")] = None,
    report: Annotated[Path | None, option("An HTML page to write, with plots.")] = None,
    permutations: Annotated[int | None, option("Default: 20,000.")] = None,
    seed: Annotated[int | None, option("Of the permutations and the clustering. Default: 0.")] = None,
    stop: Annotated[
        float | None, option("The signed separation that no null may reach. Default: 0.12.")
    ] = None,
    pool: Annotated[bool, _flag("--pool", "Test all adapters together, whatever they began from.")] = False,
    as_json: Json = False,
) -> None:
    """Test whether the adapters are organised by their labels, and whether the null arms are too."""
    from nullarm import zoo

    options = {name: value for name, value in given(context).items() if name != "null"}
    result = zoo.decompose(**options, nulls=_named(null or []))
    if as_json:
        typer.echo(result.model_dump_json())
    else:
        from nullarm.cli.output import show
        from nullarm.zoo.report import text

        show(text(result, report))
    if result.verdict == "void":
        raise typer.Exit(RefusedError.exit_code)


def _named(files: list[str]) -> dict[str, Path]:
    named: dict[str, Path] = {}
    for file in files:
        name, _, path = (
            (Path(file).stem, "", file) if "=" not in file or Path(file).exists() else file.partition("=")
        )
        if name in named:
            raise InputError(f"Two null arms are called `{name}`. Name each: `--null NAME=FILE`.")
        named[name] = Path(path)
    return named
