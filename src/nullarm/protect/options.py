"""The options of `score` and `train`: each component's own, gathered under one roof."""

import math
from fractions import Fraction
from typing import Any, Self

from pydantic import Field

from nullarm.errors import InputError, nearest
from nullarm.lm import Compute, Encoding, Source, Training
from nullarm.protect.keep import Keeping, is_self
from nullarm.protect.layout import Layers
from nullarm.protect.ledger import Form
from nullarm.protect.masks import BUDGET
from nullarm.protect.shield import Shielding

SELECTORS = (
    "random",
    "crowding",
    "footprint",
    "join",
    "fisher",
    "ledger",
    "lookahead",
    "curvature",
    "movement",
)
MASKS = tuple(name for name in SELECTORS if name != "movement")
BOTH = "shield+replay"
SHIELDS = ("shield", BOTH)
METHODS = (*SHIELDS, "none", "replay", "ewc", "lora", "rollback", "mask", *MASKS)
NEEDS_KEEP = (*SHIELDS, "replay", "ewc", "footprint", "join", "fisher", "ledger", "lookahead", "curvature")
NEEDS_DATA = ("lookahead", "curvature", "movement")


class Scoring(Training, Encoding, Compute, Keeping):
    """The training options are those of the unprotected run that some selectors look at."""

    budget: float = Field(BUDGET, ge=0, le=1)  # The share of each layer's neurons in the mask.
    lookahead: int = Field(4, ge=1)  # Steps.
    ledger_form: Form = "activations"
    probe_tokens: int = Field(4096, ge=16)  # The ledger's reservoir, and the text that curvature is taken on.
    draws: int = Field(32, ge=2)  # The sketch's first size. It doubles at most twice.


class Options(Scoring, Shielding):
    method: str = BOTH
    layers: Layers = "mlp"
    lora_rank: int | None = Field(None, ge=1)
    replay: float | None = Field(None, gt=0)  # Kept rows added for each row of data.
    ewc_weight: float = Field(100.0, gt=0)
    mask: str | None = None  # A file from `protect score`.
    checkpoint_every: int | None = Field(None, ge=1)  # Steps. None: ten minutes.

    @classmethod
    def keeping(cls, keep: Source | None, **options: Any) -> Self:
        """Checked, and with the default method for this keep set: its own writing teaches a model nothing."""
        chosen = cls(**({"method": "shield"} if keep is not None and is_self(keep) else {}) | options)
        chosen.check(has_keep=keep is not None)
        return chosen

    @property
    def rank(self) -> int | None:
        return self.lora_rank or (16 if self.method == "lora" else None)

    @property
    def replay_share(self) -> float:
        return self.replay or (0.25 if self.method in ("replay", BOTH) else 0.0)

    @property
    def needs_keep(self) -> bool:
        return self.method in NEEDS_KEEP or self.replay_share > 0

    def replayed_rows(self, data_rows: int) -> int:
        return math.ceil(self.replay_share * self.batch_size * self.length(data_rows))

    def replayed_a_step(self, keep_rows: int, steps: int) -> float | Fraction:
        """Unless told a share, the default shows no row twice, so that a few are not learnt by heart."""
        rows, once = self.replay_share * self.batch_size, Fraction(keep_rows, steps)
        return once if self.method == BOTH and self.replay is None and once < rows else rows

    def check(self, has_keep: bool) -> None:
        """Refuse options that contradict each other or would do nothing."""
        if self.method not in METHODS:
            hint = "Use `rollback`." if self.method == "movement" else nearest(self.method, METHODS)
            raise InputError(f"There is no method `{self.method}`. {hint}")
        if self.needs_keep and not has_keep:
            raise InputError(
                f"`{self.method}` needs text like that on which the model must stay good. "
                "Give `--keep FILE`, or `--keep self` to have the model write it."
            )
        if (self.method == "mask") != (self.mask is not None):
            raise InputError(
                "`--method mask` and `--mask FILE` go together. `protect score` writes the file."
            )
        masked = ("rollback", "mask", *MASKS)
        if self.method in masked and (self.rank or self.layers != "mlp"):
            raise InputError(
                f"`{self.method}` protects MLP neurons, which LoRA and `--layers linear` would go around. "
                "Drop that option, or use `--method shield`."
            )
        if self.method == "ewc" and self.rank:
            raise InputError("`ewc` does not work with LoRA, whose A has no Fisher at first. Use the shield.")
        users = dict.fromkeys(Shielding.model_fields, SHIELDS)
        owners = {**users, "budget": masked, "lookahead": ("lookahead",), "ewc_weight": ("ewc",)}
        for name, methods in owners.items():
            if getattr(self, name) != Options.model_fields[name].default and self.method not in methods:
                raise InputError(
                    f"`{name}` does nothing with method `{self.method}`. It is for `{methods[0]}`."
                )
