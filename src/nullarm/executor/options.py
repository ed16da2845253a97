"""What can be set for each stage. The defaults are our design's, sized for a CPU."""

from typing import Literal

from pydantic import Field

from nullarm.executor.gather import Gather
from nullarm.lm import Config, Training

BASE = "EleutherAI/pythia-14m"
QUALIFIED = 0.999  # The share of exact programs that a compiler needs before any executor trains.


class Recipe(Training):
    """The source's optimizer: AdamW, 50 updates of warm-up, and a cosine that falls to a tenth."""

    steps: int = Field(ge=1)
    lr: float = Field(gt=0)
    batch_size: int = Field(64, ge=1)
    schedule: Literal["cosine"] = "cosine"
    betas: tuple[float, float] = (0.9, 0.95)
    weight_decay: float = Field(0.01, ge=0)
    floor: float = Field(0.1, ge=0, le=1)

    def factor(self, step: int, steps: int) -> float:
        rising = min(50, steps - 1)
        if step < rising:
            return (step + 1) / rising
        falling = self.model_copy(update={"warmup": 0})
        return self.floor + (1 - self.floor) * Training.factor(falling, step - rising, steps - rising)


class Board(Config):
    """The arguments of `make_board` that are not the seed."""

    depth: int
    rows: int
    doubles: float


class CompilerOptions(Recipe):
    kind: Literal["counting", "slots"] = "counting"
    block: int = Field(1, ge=1)  # The base is read after this many blocks.
    window: int = Field(48, ge=4)
    width: int = Field(64, ge=16, multiple_of=16)
    layers: int = Field(8, ge=2)
    steps: int = Field(2400, ge=1)
    batch_size: int = Field(32, ge=1)
    lr: float = Field(3e-3, gt=0)
    floor: float = Field(0.0, ge=0, le=1)
    rows: int = Field(4096, ge=1)  # Of the training board, whose packets it writes.
    trial_rows: int = Field(4096, ge=4)  # Of the development boards that qualify it.

    @property
    def board(self) -> Board:
        """Our cell sees rows of one move. The source's board has two a row, and no double names."""
        if self.kind == "slots":
            return Board(depth=2, rows=self.rows, doubles=0)
        return Board(depth=1, rows=self.rows, doubles=0.25)


class ExecutorOptions(Recipe):
    design: Literal["locating", "tied", "untied", "retained"] = "locating"
    gather: Gather = "ordered"
    gold: bool = False  # True spans and directions, in training and in evaluation.
    width: int = Field(64, ge=1)
    steps: int = Field(1500, ge=1)
    lr: float = Field(1e-2, gt=0)
