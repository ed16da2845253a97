"""TRL's trainers name their objective, which the autograd graph cannot."""

from typing import Any

from ..values import plain


def loss(trainer: Any) -> dict[str, Any]:
    """The loss of the trainer as it was built, which may differ from its arguments."""
    types = getattr(trainer, "loss_types", None) or getattr(trainer, "loss_type", None)
    types = types or getattr(trainer.args, "loss_type", None)
    if not types or getattr(trainer, "compute_loss_func", None) is not None:
        return {}
    names = plain([types] if isinstance(types, str) else list(types))
    weights = getattr(trainer, "loss_weights", None) or [1.0] * len(names)
    return {"loss.type": names[0] if len(names) == 1 else names, "loss.weights": plain(list(weights))}
