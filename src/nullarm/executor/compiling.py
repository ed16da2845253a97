"""The first stage: train a compiler, qualify it, and write the training board's packets once for all arms."""

import logging
import random
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor

from nullarm.executor.board import DOUBLES, make_board
from nullarm.executor.compilers import Compiler, Marks
from nullarm.executor.curriculum import Curriculum
from nullarm.executor.fitting import optimise
from nullarm.executor.gather import Gather, Parse, by_role, gather
from nullarm.executor.labels import gilded, labels, marks
from nullarm.executor.model import new_compiler
from nullarm.executor.options import CompilerOptions
from nullarm.executor.packet import Packet
from nullarm.executor.reader import Reader, Source
from nullarm.executor.rows import Row
from nullarm.executor.stored import Base, CompilerReceipt, Data
from nullarm.lm import draw

log = logging.getLogger(__name__)
LABELS = "labels.safetensors"
_TRIAL_SEED = -1  # Of the qualifying boards, so that they are not those that a study scores.
_GATHERS: dict[str, list[tuple[Gather, bool]]] = {
    "slots": [("contextual", False), ("contextual", True), ("lexical", False)],
    "counting": [("ordered", False)],
}


def packets_file(kind: Gather, gold: bool) -> str:
    return f"packets-{kind}{'-gold' * gold}.safetensors"


def training_board(options: CompilerOptions) -> list[Row]:
    """Shuffled, so that a stretch of it is a fair batch."""
    rows = make_board(**options.board.model_dump(), seed=options.seed, split="train")
    random.Random(options.seed).shuffle(rows)
    return rows


def train_compiler(base: Base, out: Path, options: CompilerOptions, device: str = "auto") -> CompilerReceipt:
    """Writes the compiler and its receipt, and each kind of packet with the labels of single moves."""
    reader = base.reader(options, device)
    compiler, board, data = new_compiler(options, reader), training_board(options), Data()
    stretches = [
        board[start : start + options.batch_size] for start in range(0, len(board), options.batch_size)
    ]
    frozen = [(rows, reader.read([reader.tokenize(row.text) for row in rows])) for rows in stretches]
    curriculum = Curriculum(reader, options.seed) if options.kind == "counting" else None

    def loss(step: int) -> Tensor:
        if curriculum:
            rows, texts = curriculum.batch(step, options.batch_size)
            source = reader.read(texts)
        else:
            [(rows, source)] = draw(frozen, step, step + 1, options.seed)
        data.add(rows)
        return compiler.loss(source, marks(rows, source))

    log.info("training the compiler")
    weights = optimise(compiler, loss, options)
    trial, right = Data(), 0
    for rows in _trial_boards(options):
        trial.add(rows)
        right += exact(compiler, reader, rows)
    receipt = CompilerReceipt.model_validate(
        {
            "model": base,
            "options": options,
            "base_parameters": sum(parameter.numel() for parameter in reader.lm.model.parameters()),
            "data": data,
            "board": Data().add(board),
            "trial": trial,
            "exact": right / trial.rows,
            **reader.hashes,
            **weights,
        }
    )
    log.info("it reads %d of %d fresh programs exactly", right, trial.rows)
    receipt.write(out, compiler)
    _write_packets(compiler, frozen, _GATHERS[options.kind], out)
    save_file(labels(board, alone=True)._asdict(), out / LABELS)
    return receipt


def _trial_boards(options: CompilerOptions) -> Iterator[list[Row]]:
    depths, doubles = ([2], 0) if options.kind == "slots" else ([1, 2, 4, 8], DOUBLES)
    for depth in depths:
        yield make_board(depth, options.trial_rows // len(depths), _TRIAL_SEED, "development", doubles)


@torch.no_grad()
def exact(compiler: Compiler, reader: Reader, rows: Sequence[Row]) -> int:
    """Rows in which every pointer peaks in its true span, with the right number of moves and directions."""
    return sum(
        int(_exact(compiler.parse(source), marks(rows[stretch], source)).sum())
        for stretch, source in reader.batches([row.text for row in rows])
    )


def _exact(parse: Parse, gold: Marks) -> Tensor:
    moves = gold.direction_BK.shape[1]
    counted_B = (parse.direction_BK2.sum(-1) > 0.5).sum(1) == moves
    if parse.direction_BK2.shape[1] < moves:
        return counted_B
    names, *arguments, query = by_role(parse.pointers_BPT.argmax(-1))
    peaks_BP = torch.cat([names, *(role[:, :moves] for role in arguments), query], 1)
    inside_BP = gold.members_BPT.gather(2, peaks_BP[..., None])[..., 0] > 0
    return (
        counted_B & inside_BP.all(1) & (parse.direction_BK2[:, :moves].argmax(-1) == gold.direction_BK).all(1)
    )


@torch.no_grad()
def _write_packets(
    compiler: Compiler, frozen: list[tuple[list[Row], Source]], kinds: list[tuple[Gather, bool]], out: Path
) -> None:
    made: list[list[Packet]] = [[] for _ in kinds]
    for rows, source in frozen:
        parse = compiler.parse(source)
        for packets, (kind, gold) in zip(made, kinds, strict=True):
            packet = gather(
                kind, gilded(parse, marks(rows, source)) if gold else parse, source.embeddings_BTD
            )
            packets.append(
                packet.first(len(rows[0].moves)).map(lambda tensor: tensor.to("cpu", torch.float16))
            )
    for kind, gold in kinds:
        save_file(dict(Packet.joined(made.pop(0))), out / packets_file(kind, gold))
