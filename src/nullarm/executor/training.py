"""The second stage, which trains an executor on a frozen compiler's packets, and both stages together."""

import logging
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from nullarm.errors import InputError, RefusedError
from nullarm.executor.cells import Execution
from nullarm.executor.compiling import LABELS, packets_file, train_compiler, training_board
from nullarm.executor.fitting import optimise
from nullarm.executor.labels import Labels, labels
from nullarm.executor.model import Front, Model, handed_over, new_executor
from nullarm.executor.options import BASE, QUALIFIED, CompilerOptions, ExecutorOptions
from nullarm.executor.packet import Packet
from nullarm.executor.retained import Memory
from nullarm.executor.stored import Base, ExecutorReceipt
from nullarm.lm import draw
from nullarm.record.places import check_free, make_folder

log = logging.getLogger(__name__)
Lessons = Callable[[int], tuple[Packet | Memory, Labels]]  # The batch of each step.
_RETAINED_ROWS = 16_384  # Every token of these stays in memory.


def train(
    out: str | Path,
    model: str | Path = BASE,
    *,
    device: str = "auto",
    qualify: float = QUALIFIED,
    **options: Any,
) -> Model:
    """Train our design, compiler included, into the new folder `out`. `options` are the compiler's.

    The cell is trained only if the compiler reads a share `qualify` of fresh programs exactly.
    """
    out, compiler = Path(out), CompilerOptions(**options)
    if not 0 <= qualify <= 1:
        raise InputError(f"`qualify` cannot be {qualify}. Give a share from 0 to 1.")
    check_free(out)
    base = Base.named(model)
    make_folder(out)
    with TemporaryDirectory() as scratch:
        exact = train_compiler(base, Path(scratch), compiler, device).exact
        if exact < qualify:
            raise RefusedError(
                f"The compiler reads {exact:.2%} of fresh programs exactly, "
                f"and an executor needs {qualify:.2%}. "
                f"Train it for more `--steps` than {compiler.steps}, or lower `--qualify`."
            )
        return train_executor(Path(scratch), out, ExecutorOptions(seed=compiler.seed), device)


def train_executor(compiled: Path, out: Path, options: ExecutorOptions, device: str = "auto") -> Model:
    """Train on what `train_compiler` wrote. `out` gets the executor and a copy of its compiler."""
    front = Front.load(compiled, device)
    executor = new_executor(options, front.receipt.options, front.reader)
    retained = options.design == "retained"
    lessons = _programs(front, options) if retained else _single_moves(compiled, options, front.reader.device)
    given: set[str] = set()

    def loss(step: int) -> Tensor:
        inputs, truth = lessons(step)
        given.add(type(inputs).__name__)
        return _loss(executor(inputs), truth, composed=retained)

    log.info("training the executor")
    weights = optimise(executor, loss, options)
    receipt = ExecutorReceipt.model_validate(
        {
            "options": options,
            "compiler": front.receipt.final,
            "report": front.receipt.sha256,
            "data": front.receipt.board,
            "boundary": " and ".join(sorted(given)),
            **front.reader.hashes,
            **weights,
        }
    )
    front.receipt.write(out, front.compiler)
    receipt.write(out, executor)
    return Model(front, executor, receipt)


def _single_moves(compiled: Path, options: ExecutorOptions, device: torch.device) -> Lessons:
    if not (path := compiled / packets_file(options.gather, options.gold)).exists():
        raise InputError(
            f"The compiler wrote no {path.name}. Only the `contextual` gather trains with `gold`."
        )
    packets, truth = load_file(path), Labels(**load_file(compiled / LABELS))

    def lesson(step: int) -> tuple[Packet, Labels]:
        index = torch.tensor(options.batch(range(len(truth.query_B)), step))
        packet = Packet(**{name: tensor[index].to(device, torch.float32) for name, tensor in packets.items()})
        return packet, truth.rows(index, device)

    return lesson


@torch.no_grad()
def _programs(front: Front, options: ExecutorOptions) -> Lessons:
    """Whole texts with the results of whole programs, for the source-retained arm."""
    reader, rows, made = front.reader, training_board(front.receipt.options)[:_RETAINED_ROWS], []
    for start in range(0, len(rows), options.batch_size):
        batch = rows[start : start + options.batch_size]
        source = reader.read([reader.tokenize(row.text) for row in batch])
        truth = labels(batch, alone=False).rows(slice(None), reader.device)
        made.append((handed_over(options, source, front.compiler.parse(source)), truth))
    return lambda step: draw(made, step, step + 1, options.seed)[0]


def _loss(execution: Execution, truth: Labels, *, composed: bool) -> Tensor:
    """The source's: transition rows, the answer after each move, and half of query, location and amount."""

    def entropy(logits: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.cross_entropy(logits.flatten(0, -2), targets.flatten())

    answers_BK = truth.states_BK3.take_along_dim(truth.query_B[:, None, None], -1)
    parts = (
        entropy(execution.query_B3, truth.query_B)
        + entropy(execution.location_BK3, truth.location_BK)
        + entropy(execution.amount_BK2, truth.amount_BK)
    )
    whole = entropy((execution.states_BK33 + 1e-9).log(), truth.states_BK3) if composed else 0
    answer = entropy((execution.answers_BK3 + 1e-9).log(), answers_BK)
    return entropy(execution.logits_BK33, truth.sources_BK3) + answer + 0.5 * parts + whole
