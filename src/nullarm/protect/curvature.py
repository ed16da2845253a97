"""The curvature selector of "Why Crowding Protects" (Srivastava, 2026), by a sketch of random signs.

Give neuron i a dial t_i that adds t_i δ_i to its weights. The Gauss-Newton matrix of the loss in those dials
is S_ij = δ_iᵀ G δ_j, and a neuron's score is the norm of its row of S without the diagonal.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from nullarm.lm import Example, LanguageModel
from nullarm.lm.arithmetic import linear, oriented
from nullarm.protect.layout import Block
from nullarm.protect.masks import Scores

log = logging.getLogger(__name__)
Change = dict[nn.Module, Tensor]  # For each MLP layer, a tensor shaped like its weight.
DRAWS = (32, 64, 128)
STABLE = {"spearman": 0.9, "jaccard": 0.8}


@contextmanager
def _dials(blocks: list[Block], change: Change, dials_N: Tensor) -> Iterator[None]:
    def into(own_N: Tensor, layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        moved = linear(inputs[0].to(output.dtype), oriented(layer, change[layer]))
        return output + (moved * own_N.repeat(output.shape[-1] // len(own_N))).to(output.dtype)

    def out_of(own_N: Tensor, layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        # Detached, since a product of two dials is of second order and Gauss-Newton has none.
        return output + linear((inputs[0].detach() * own_N).to(output.dtype), oriented(layer, change[layer]))

    with ExitStack() as hooks:
        for block, own_N in zip(blocks, dials_N.split([block.size for block in blocks]), strict=True):
            for layer in block.layers:
                hook = out_of if layer is block.down else into
                hooks.enter_context(layer.register_forward_hook(partial(hook, own_N)))
        yield


def couplings(
    lm: LanguageModel, blocks: list[Block], change: Change, probe: Sequence[Example], vectors_MN: Tensor
) -> Tensor:
    """S times each vector. One forward pass of each batch serves all of them."""
    lm.train_only([])
    tokens = sum(example.supervised for example in probe)
    products_MN = torch.zeros_like(vectors_MN)
    for batch in lm.batches(probe, 512):
        dials_N = torch.zeros_like(vectors_MN[0], requires_grad=True)
        with _dials(blocks, change, dials_N), sdpa_kernel(SDPBackend.MATH):  # The twice differentiable one.
            logits_SV = lm.logits(**batch)
        probs_SV = logits_SV.detach().softmax(-1)
        # Jᵀu is linear in u, so its gradient by u along a vector is J times that vector.
        u_SV = torch.zeros_like(logits_SV, requires_grad=True)
        (pulled_N,) = torch.autograd.grad(logits_SV, dials_N, u_SV, create_graph=True)
        for vector_N, product_N in zip(vectors_MN, products_MN, strict=True):
            (pushed_SV,) = torch.autograd.grad(pulled_N, u_SV, vector_N, retain_graph=True)
            pushed_SV.mul_(probs_SV)
            pushed_SV.addcmul_(probs_SV, pushed_SV.sum(-1, keepdim=True), value=-1)
            product_N += torch.autograd.grad(logits_SV, dials_N, pushed_SV, retain_graph=True)[0] / tokens
    return products_MN


def off_diagonal(signs_MN: Tensor, products_MN: Tensor) -> Tensor:
    """An estimate of sqrt(Σ_{j≠i} S_ij²) whose square is unbiased before it is clipped at zero."""
    draws = len(signs_MN)
    y_MN = products_MN.double()
    d_MN = signs_MN * y_MN
    diagonal_squared_N = (d_MN.sum(0).square() - d_MN.square().sum(0)) / (draws * (draws - 1))
    return (y_MN.square().mean(0) - diagonal_squared_N).clamp(min=0).sqrt()


def curvature(
    lm: LanguageModel,
    blocks: list[Block],
    change: Change,
    probe: Sequence[Example],
    seed: int,
    draws: Sequence[int] = DRAWS,
) -> Scores:
    """Sketch with each number of draws in turn, until the scores agree with the ones before."""
    sizes = [block.size for block in blocks]
    generator = torch.Generator().manual_seed(seed)
    signs_MN = (torch.randint(2, (max(draws), sum(sizes)), generator=generator) * 2.0 - 1).to(lm.device)
    products_MN = signs_MN[:0]
    margins: list[dict[str, float]] = []
    scores, converged = None, False
    for count in draws:
        more_MN = couplings(lm, blocks, change, probe, signs_MN[len(products_MN) : count])
        products_MN = torch.cat([products_MN, more_MN])
        before = scores
        scores = Scores.of(blocks, list(off_diagonal(signs_MN[:count], products_MN).split(sizes)))
        if before is not None:
            agreement = scores.agreement(before)
            margins.append({"draws": count, **agreement})
            if converged := all(agreement[name] >= least for name, least in STABLE.items()):
                break
    assert scores is not None
    if not converged:
        log.warning("The sketch had not settled after %d draws: %s", len(products_MN), margins[-1:])
    return Scores(scores.values, {"draws": len(products_MN), "converged": converged, "margins": margins})
