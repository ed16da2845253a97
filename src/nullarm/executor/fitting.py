"""One stage of training."""

from collections.abc import Callable

from torch import Tensor, nn

from nullarm.executor.options import Recipe
from nullarm.executor.reader import fingerprint
from nullarm.lm import fit


def optimise(module: nn.Module, loss: Callable[[int], Tensor], recipe: Recipe) -> dict[str, object]:
    """Train on `loss(step)`, and return what a receipt says of the weights."""

    def backward(step: int) -> Tensor:
        value = loss(step)
        value.backward()
        return value.detach()

    initial, parameters = fingerprint(module.state_dict()), list(module.parameters())
    fit(recipe.optimizer(parameters, recipe.lr), backward, recipe.steps, recipe)
    module.eval()
    count = sum(parameter.numel() for parameter in parameters)
    return {"initial": initial, "final": fingerprint(module.state_dict()), "parameters": count}
