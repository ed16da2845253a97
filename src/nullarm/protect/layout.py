"""Where a model's MLPs, neurons and linear layers are. What is not understood is refused by name."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from nullarm.errors import InputError, some
from nullarm.lm.arithmetic import is_linear, oriented

Layers = Literal["mlp", "linear"]

# The layers into an MLP, then the layer out of it. Shapes tell whether gate and up are fused.
NAMES = [
    ("gate_proj", "up_proj", "down_proj"),  # Llama, Mistral, Qwen, Gemma, OLMo
    ("gate_up_proj", "down_proj"),  # Phi-3, GLM
    ("up_proj", "down_proj"),
    ("dense_h_to_4h", "dense_4h_to_h"),  # GPT-NeoX, BLOOM
    ("c_fc", "c_proj"),  # GPT-2, GPTBigCode, StarCoder2
    ("fc1", "fc2"),  # OPT, Phi
    ("fc_in", "fc_out"),  # GPT-J
]


def matrix(layer: Any) -> Tensor:
    """A layer's weight as (outputs, inputs)."""
    return oriented(layer, layer.weight)


@dataclass(frozen=True)
class Block:
    """One MLP. A neuron is its row of each of `ins` (two, where they are fused) and its column of `down`."""

    name: str
    ins: tuple[Any, ...]
    down: Any

    @property
    def size(self) -> int:
        return int(matrix(self.down).shape[1])

    @property
    def layers(self) -> tuple[Any, ...]:
        return (*self.ins, self.down)

    def by_neuron(self, layer: nn.Module, like_weight: Tensor) -> Tensor:
        """A writable view, as (neurons, rows a neuron, width), of a tensor shaped like the layer's weight."""
        weight_OI = oriented(layer, like_weight)
        rows: Tensor = weight_OI.T if layer is self.down else weight_OI
        return torch.unflatten(rows, 0, (-1, self.size)).transpose(0, 1)

    def totals(self, values: dict[nn.Module, Tensor]) -> Tensor:
        """Each neuron's sum of a quantity that is given weight by weight."""
        sums: list[Tensor] = [self.by_neuron(layer, values[layer]).sum((1, 2)) for layer in self.layers]
        return torch.stack(sums).sum(0)


def refuse_unsupported(model: nn.Module) -> None:
    """Raise for a mixture of experts, or if the weights are not whole matrices in this process."""
    kind = type(model).__name__
    for module in model.modules():
        wrapper = type(module).__name__
        if wrapper.startswith(("FullySharded", "FSDP", "DeepSpeed")):
            raise InputError(f"The model is sharded by {wrapper}. Protection needs whole weights: use DDP.")
        if wrapper == "DistributedDataParallel":
            raise InputError(
                "Add protection before DistributedDataParallel wraps the model: it freezes weights."
            )
    for name, parameter in model.named_parameters():
        if hasattr(parameter, "ds_id") or type(parameter).__name__ == "DTensor":
            how = (
                "DeepSpeed ZeRO-3" if hasattr(parameter, "ds_id") else "DTensor (FSDP2 or tensor parallelism)"
            )
            raise InputError(f"`{name}` is sharded by {how}. Protection needs whole weights: use DDP.")
        if parameter.is_meta:
            raise InputError(
                f"`{name}` is offloaded or not yet loaded. Load the whole model onto its devices."
            )
        if "expert" in name:
            raise InputError(
                f"{kind} is a mixture of experts (`{name}`), which is not supported. Use a dense model."
            )


def _mlps(model: nn.Module) -> Iterator[tuple[str, list[nn.Module]]]:
    for name, module in model.named_modules():
        children = dict(module.named_children())
        if names := next((names for names in NAMES if children.keys() >= set(names)), None):
            yield name, [children[child] for child in names]


def last_mlp(model: nn.Module) -> set[nn.Module]:
    """The layers that no attention follows, adapters included. Empty where the layout is unknown."""
    return {part for _, layers in list(_mlps(model))[-1:] for layer in layers for part in layer.modules()}


def _found(model: nn.Module) -> Iterator[Block]:
    for name, wrapped in _mlps(model):
        layers: list[Any] = [getattr(layer, "base_layer", layer) for layer in wrapped]
        if odd := [type(layer).__name__ for layer in layers if not is_linear(layer)]:
            raise InputError(
                f"`{name}` is made of {odd[0]} layers. Only plain, unquantised ones are supported."
            )
        block = Block(name, tuple(layers[:-1]), layers[-1])
        if all(len(matrix(layer)) in (block.size, 2 * block.size) for layer in block.ins):
            yield block


def blocks(model: Any) -> list[Block]:
    """One MLP for each of the model's layers, in order."""
    refuse_unsupported(model)
    found = list(_found(model))
    depth = getattr(model.config, "num_hidden_layers", len(found))
    if not found or len(found) != depth:
        known = some(("/".join(names) for names in NAMES), len(NAMES))
        raise InputError(
            f"{type(model).__name__} is not supported: it has {depth} layers, and {len(found)} MLPs of a "
            f"known layout were found. The known layouts are {known}."
        )
    return found


def trained_layers(model: Any, layers: Layers) -> dict[str, Any]:
    """The MLPs' linear layers, or all but the output layer, by name."""
    in_mlps = {layer for block in blocks(model) for layer in block.layers}
    head = model.get_output_embeddings()
    return {
        name: layer
        for name, layer in model.named_modules()
        if layer in in_mlps or (layers == "linear" and is_linear(layer) and layer is not head)
    }
