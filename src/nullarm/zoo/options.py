"""The options of training. The defaults are the recipe of persona-curvature."""

from typing import Literal

from pydantic import Field

from nullarm.lm import Compute, Training


class Options(Training, Compute):
    """`seed` draws the initial A, which all adapters of a zoo share."""

    rank: int = Field(64, ge=1, le=4096)
    alpha: float | None = Field(None, gt=0)  # None: twice the rank.
    rslora: bool = False
    order_seed: int | None = Field(None, ge=0, lt=2**63)  # Shuffles the pairs. None: as `seed`.

    beta: float = Field(0.1, gt=0)
    sft_weight: float = Field(0.1, ge=0)
    ratio_weight: float = Field(0.001, ge=0)  # Of the squared log-ratio: the source's `kl_coef`.

    epochs: int = Field(1, ge=1)
    batch_size: int = Field(32, ge=1)  # Pairs a step.
    lr: float = Field(5e-5, gt=0)
    schedule: Literal["linear", "cosine", "constant"] = "cosine"
    betas: tuple[float, float] = (0.9, 0.98)

    # How pairs of strings are written. `auto` is `chat` if the model has a chat template.
    format: Literal["auto", "chat", "plain"] = "auto"
    max_length: int = Field(1024, ge=2)
    drop_emptied: bool = False  # Leave out the pairs whose prompt fills `max_length`, instead of refusing.

    @property
    def lora_alpha(self) -> float:
        return self.alpha or 2.0 * self.rank

    @property
    def shuffle_seed(self) -> int:
        return self.seed if self.order_seed is None else self.order_seed
