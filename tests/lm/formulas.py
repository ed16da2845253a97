"""The kernels' relative errors against formulas in float64, on any device."""

import numpy as np
import torch

from nullarm.lm.attention import attend
from nullarm.lm.forest import Forest
from nullarm.lm.head import Head


def error(found, wanted):
    return float((found.detach().cpu().double() - wanted.detach().cpu()).norm() / wanted.detach().norm())


def attention_errors(device, dtype, branching, width=16):
    """Of the output, and of the gradients by the queries, keys and values."""
    rows = [np.arange(70), np.arange(70, 71), np.arange(71, 220)]
    tree = [np.arange(70), np.r_[:30, 70:71], np.r_[:5, 71:210], np.arange(210, 220)]
    paths, visible = tree if branching else rows, torch.zeros(220, 220, dtype=torch.bool)
    for path in paths:
        visible[np.ix_(path, path)] = True
    torch.manual_seed(0)
    exact = [torch.randn(220, heads, width).to(dtype).double().requires_grad_() for heads in (6, 2, 2)]
    query, key, value = (x.repeat_interleave(6 // x.shape[1], 1).transpose(0, 1) for x in exact)
    weights = (0.3 * query @ key.mT).masked_fill(~visible.tril(), -torch.inf).softmax(-1)
    wanted, grad = (weights @ value).transpose(0, 1), torch.randn(220, 6, width).double()
    given = [x.detach().to(device, dtype).requires_grad_() for x in exact]
    found = attend(*given, Forest(paths, torch.device(device)), 0.3)
    slopes = torch.autograd.grad(found, given, grad.to(found)), torch.autograd.grad(wanted, exact, grad)
    return [error(found, wanted), *map(error, *slopes)]


def head_errors(device, dtype, spread):
    """Of the log-probabilities and their gradient. A large `spread` makes most targets all but impossible."""
    torch.manual_seed(0)
    weight, bias, targets = torch.randn(700, 16), torch.randn(700), torch.randint(700, (150,))
    exact = (spread * torch.randn(150, 16)).double().requires_grad_()
    wanted = (exact @ weight.double().T + bias).log_softmax(1)[range(150), targets]
    given = exact.detach().float().to(device).requires_grad_()
    found = Head(weight.to(device), bias.to(device), dtype).log_probs(given, targets.to(device))
    slopes = (torch.autograd.grad(y.sum(), x)[0] for y, x in ((found, given), (wanted, exact)))
    return error(found, wanted), error(*slopes)
