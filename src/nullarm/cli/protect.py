"""`nullarm protect`: fine-tuning without forgetting."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from nullarm.cli.method import Device, Json, Precision, given, option, working

app = typer.Typer(help="Fine-tune without losing what the model already does well.", no_args_is_help=True)


Model = Annotated[str, option("A model's folder, or its name on the hub.")]
Keep = Annotated[
    str | None, option("Text on which the model must stay good, or `self` to have it write some.")
]
Steps = Annotated[int | None, option("Optimizer steps. Default: one pass over the data.")]
BatchSize = Annotated[int | None, option("Rows a step. Default: 8.")]
MaxLength = Annotated[int | None, option("Tokens a row. Default: 512.")]
Overflow = Annotated[str | None, option("For a longer text: split (default) or cut.")]
Rate = Annotated[float | None, option("The peak rate. Default: from the size of the model's weights.")]
Schedule = Annotated[str | None, option("linear (default), cosine or constant.")]
Seed = Annotated[int | None, option("Sets the order of rows and every random draw. Default: 0.")]
Budget = Annotated[float | None, option("The share of each layer's neurons in a mask. Default: 0.2.")]
Lookahead = Annotated[int | None, option("Steps that the lookahead selector takes. Default: 4.")]
KeepTokens = Annotated[int | None, option("Kept tokens for statistics. Default: 32 × the model's width.")]
ProbeTokens = Annotated[int | None, option("Kept tokens for the ledger and curvature. Default: 4096.")]


@app.command()
def train(
    context: typer.Context,
    model: Model,
    data: Annotated[str, option("The new task: text or chat JSONL, plain text, or a hub data set.")],
    out: Annotated[Path, option("A new folder for the model. An unfinished run there is resumed.")],
    keep: Keep = None,
    method: Annotated[
        str | None,
        option(
            "shield+replay (default), shield (default with --keep self), none, replay, ewc, lora, rollback, "
            "mask, or a selector: random, crowding, footprint, join, fisher, ledger, lookahead, curvature."
        ),
    ] = None,
    steps: Steps = None,
    batch_size: BatchSize = None,
    max_length: MaxLength = None,
    lr: Rate = None,
    seed: Seed = None,
    schedule: Schedule = None,
    warmup: Annotated[
        float | None, option("The share of steps in which the rate rises. Default: 0.05.")
    ] = None,
    weight_decay: Annotated[float | None, option("AdamW's decay. Default: 0.")] = None,
    overflow: Overflow = None,
    layers: Annotated[str | None, option("What trains: mlp (default), or linear to add attention.")] = None,
    lora_rank: Annotated[int | None, option("Train a LoRA of this rank, merged when saved.")] = None,
    replay: Annotated[float | None, option("Kept rows added for each row of data, with any method.")] = None,
    softness: Annotated[
        float | None, option("Of the shield. Lower keeps more and learns more slowly.")
    ] = None,
    directions: Annotated[int | None, option("Input directions that the shield stores for a layer.")] = None,
    ewc_weight: Annotated[float | None, option("The weight of EWC's penalty.")] = None,
    mask: Annotated[str | None, option("For --method mask: a file from `protect score`.")] = None,
    budget: Budget = None,
    lookahead: Lookahead = None,
    keep_tokens: KeepTokens = None,
    probe_tokens: ProbeTokens = None,
    checkpoint_every: Annotated[
        int | None, option("Steps between checkpoints. Default: ten minutes.")
    ] = None,
    device: Device = None,
    precision: Precision = None,
    pass_tokens: Annotated[int | None, option("Tokens in one forward pass. Fewer need less memory.")] = None,
    as_json: Json = False,
) -> None:
    """Fine-tune on new data, and write a model that plain transformers loads."""
    with working("protect"):
        from nullarm import protect

        trained = protect.train(**given(context))
    if as_json:
        typer.echo(json.dumps({"out": str(out), **asdict(trained)}))
        return
    typer.echo(
        f"Wrote {out}: {trained.steps:,} steps with method {trained.method} at rate {trained.lr:g}, "
        f"{trained.tokens / trained.seconds:,.0f} tokens a second.\n"
        f"The training loss went from {trained.losses[0]:.3f} to {trained.losses[-1]:.3f}. "
        "`nullarm protect eval` measures held-out text."
    )


@app.command()
def score(
    context: typer.Context,
    model: Model,
    out: Annotated[Path, option("A new .npz file for the scores and their mask.")],
    selector: Annotated[
        str,
        typer.Option(
            "--selector",
            "--method",
            help="random, crowding, footprint, join, fisher, ledger, lookahead, curvature or movement.",
        ),
    ] = "fisher",
    keep: Keep = None,
    data: Annotated[str | None, option("The new task, for lookahead, curvature and movement.")] = None,
    budget: Budget = None,
    lookahead: Lookahead = None,
    steps: Steps = None,
    batch_size: BatchSize = None,
    max_length: MaxLength = None,
    lr: Rate = None,
    seed: Seed = None,
    schedule: Schedule = None,
    overflow: Overflow = None,
    keep_tokens: KeepTokens = None,
    probe_tokens: ProbeTokens = None,
    ledger_form: Annotated[str | None, option("activations (default) or slopes.")] = None,
    device: Device = None,
    precision: Precision = None,
    as_json: Json = False,
) -> None:
    """Score every MLP neuron, and cut a mask from the scores."""
    with working("protect"):
        from nullarm import protect

        scores = protect.score(**given(context))
    neurons = sum(len(values) for values in scores.values.values())
    masked = sum(int(mask.sum()) for mask in scores.mask().values())
    if as_json:
        typer.echo(json.dumps({"out": str(out), "neurons": neurons, "masked": masked, **scores.about}))
        return
    typer.echo(f"Wrote {out}: {masked:,} of {neurons:,} neurons are masked by {selector}.")


@app.command("eval")
def evaluate(
    context: typer.Context,
    model: Model,
    keep: Annotated[str | None, option("Held-out text of the kind that was to be kept.")] = None,
    data: Annotated[str | None, option("Held-out text of the new task.")] = None,
    base: Annotated[
        str | None, option("The model before. Default: the one that it was trained from.")
    ] = None,
    max_length: MaxLength = None,
    overflow: Overflow = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Held-out loss before and after, and the KL between the two models."""
    from nullarm.cli.output import table

    options = given(context)
    sets: dict[str, Any] = {name: options.pop(name) for name in ("keep", "data") if name in options}
    with working("protect"):
        from nullarm import protect

        results = protect.evaluate(sets=sets, **options)
    if as_json:
        typer.echo(json.dumps({name: asdict(result) for name, result in results.items()}))
        return
    table(
        ["set", "tokens", "loss before", "loss after", "change", "KL"],
        [
            [name, f"{r.tokens:,}", f"{r.before:.4f}", f"{r.after:.4f}", f"{r.change:+.4f}", f"{r.kl:.4f}"]
            for name, r in results.items()
        ],
    )
