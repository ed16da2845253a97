"""What a model made of one text. Its pointers and states are put into words only after it has run."""

from pathlib import Path

import torch
from pydantic import BaseModel
from torch import Tensor

from nullarm.errors import InputError
from nullarm.executor.compilers import CountingCompiler
from nullarm.executor.gather import by_role
from nullarm.executor.model import Model, handed_over
from nullarm.executor.rows import DIRECTIONS, MAX_CHARACTERS, Span
from nullarm.executor.wording import HEADINGS, NUMERALS, QUERIES

EXAMPLE = "Queue: ana, bo, cy. Push cy left by 2. Push ana right by 1. Who stands at place 2?"
_SURE = 0.9
_DIRECTIONS = {phrase.split()[-1] for pair in HEADINGS for phrase in pair}
_AMOUNTS = {word for numerals in NUMERALS for word in numerals[:2]}
_PLACES = {word for _, places in QUERIES for word in places}


class Pointer(BaseModel):
    text: str
    span: Span  # In characters.
    weight: float  # How much of the pointer lies there.


class Step(BaseModel):
    entity: Pointer
    direction: Pointer
    amount: Pointer
    read_as: str
    transition: list[list[float]]  # Destinations by sources.
    state: list[list[float]]  # Places by initial names.
    order: list[str]
    confidence: float  # The least of the state's three peaks.


class Trace(BaseModel):
    names: list[Pointer]
    moves: list[Step]
    query: Pointer
    place: int
    answer: str
    confidence: float
    warnings: list[str]


def trace(folder: str | Path, text: str, *, device: str = "auto", model: str | Path | None = None) -> Trace:
    """The pointers, and the state after each move. A text that is not read as one program is an error."""
    if not text.strip() or len(text) > MAX_CHARACTERS:
        raise InputError(f"Give a text of 1 to {MAX_CHARACTERS:,} characters, such as: {EXAMPLE}")
    return follow(Model.load(folder, device, model), text)


@torch.no_grad()
def follow(model: Model, text: str) -> Trace:
    reader, compiler = model.front.reader, model.front.compiler
    if model.receipt.options.gold:
        raise InputError("The gold arm needs true spans, and a typed text has none. Trace another arm.")
    tokens = reader.tokenize(text)
    source = reader.read([tokens])
    warnings = []
    if isinstance(compiler, CountingCompiler):
        _check_counts(compiler.counts(source)[0].round().int().tolist())
    else:
        warnings.append("The preregistered compiler points at two moves, however many the text has.")
    parse = compiler.parse(source)
    execution = model.executor(handed_over(model.receipt.options, source, parse))

    def pointer(weights_T: Tensor) -> Pointer:
        held = (weights_T >= weights_T.max() / 2).nonzero()[:, 0].tolist()
        start, end = tokens.spans[held[0]][0], tokens.spans[held[-1]][1]
        inside_T = (source.starts_BT[0] >= start) & (source.starts_BT[0] < end)
        return Pointer(
            text=text[start:end], span=(start, end), weight=round(float(weights_T[inside_T].sum()), 4)
        )

    names, directions, entities, amounts, (query,) = (
        [pointer(weights_T) for weights_T in role[0]] for role in by_role(parse.pointers_BPT)
    )
    headings, sizes = (each[0].argmax(-1).tolist() for each in (parse.direction_BK2, execution.amount_BK2))
    steps = [
        Step(
            entity=entities[index],
            direction=directions[index],
            amount=amounts[index],
            read_as=f"{DIRECTIONS[headings[index]]} by {sizes[index] + 1}",
            transition=execution.transitions_BK33[0, index].double().round(decimals=4).tolist(),
            state=state_33.double().round(decimals=4).tolist(),
            order=[names[identity].text for identity in state_33.argmax(-1)],
            confidence=round(float(state_33.amax(-1).min()), 4),
        )
        for index, state_33 in enumerate(execution.states_BK33[0])
    ]
    confidence, identity = execution.answers_BK3[0, -1].max(-1)
    return Trace(
        names=names,
        moves=steps,
        query=query,
        place=int(execution.query_B3[0].argmax()) + 1,
        answer=names[identity].text,
        confidence=round(float(confidence), 4),
        warnings=warnings + _warnings(names, steps, query),
    )


def _check_counts(counts: list[int]) -> None:
    names, directions, entities, amounts, queries = counts
    if (names, queries) != (3, 1) or not 0 < directions == entities == amounts:
        raise InputError(
            f"The compiler does not read this as one program. It counts initial names: {names}, moved names: "
            f"{entities}, directions: {directions}, amounts: {amounts}, queried places: {queries}. "
            "It needs three "
            "names, moves that each have a name, a direction and an amount, and one query, such as: "
            f"{EXAMPLE}"
        )


def _warnings(names: list[Pointer], steps: list[Step], query: Pointer) -> list[str]:
    """The model answers whatever it is given, so say where the text is outside what it was taught."""
    known = {name.text.casefold() for name in names}
    found = [] if len(known) == 3 else ["Two of the initial names are the same."]
    for number, step in enumerate(steps, 1):
        if step.entity.text.casefold() not in known:
            found.append(f"Move {number}: `{step.entity.text}` is not one of the initial names.")
        if step.direction.text.casefold() not in _DIRECTIONS:
            found.append(f"Move {number}: it was never taught the direction `{step.direction.text}`.")
        if step.amount.text.casefold() not in _AMOUNTS:
            found.append(f"Move {number}: it was taught amounts of 1 and 2, and not `{step.amount.text}`.")
    if query.text.casefold() not in _PLACES:
        found.append(f"It was taught places 1 to 3, and not `{query.text}`.")
    if unsure := [number for number, step in enumerate(steps, 1) if step.confidence < _SURE]:
        found.append(f"The state is blurred after move {unsure[0]}.")
    return found
