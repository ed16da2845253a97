"""One adapter's training: DPO, with a likelihood term and a squared log-ratio term."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby

import torch
from torch import Tensor, nn

from nullarm.lm import draw, fit
from nullarm.probe import fact
from nullarm.zoo.options import Options
from nullarm.zoo.policy import Policy
from nullarm.zoo.receipt import Objective
from nullarm.zoo.reference import Reference
from nullarm.zoo.tokens import Preference


@dataclass
class Course:
    losses: list[float] = field(default_factory=list)  # One for each step.
    margins: list[float] = field(default_factory=list)  # One for each pair, when it was met.


def objective_of(options: Options) -> Objective:
    weights = {"sigmoid": 1.0, "sft": options.sft_weight, "squared_log_ratio": options.ratio_weight}
    return Objective(beta=options.beta, weights={name: weight for name, weight in weights.items() if weight})


def passes(pairs: Sequence[Preference], tokens: int) -> Iterator[list[Preference]]:
    """A step's pairs in even micro-batches of about `tokens` tokens or fewer."""
    ends = list(accumulate(pair.size for pair in pairs))
    count = math.ceil(ends[-1] / tokens)
    turns = [(2 * end - pair.size) * count // (2 * ends[-1]) for end, pair in zip(ends, pairs, strict=True)]
    for _, group in groupby(zip(turns, pairs, strict=True), lambda entry: entry[0]):
        yield [pair for _, pair in group]


def share_of_loss(
    objective: Objective,
    policy_S: Tensor,
    base_S: Tensor,
    part: Sequence[Preference],
    step: Sequence[Preference],
) -> tuple[Tensor, Tensor]:
    """What `part` adds to the loss of `step`, and its pairs' reward margins.

    Every mean is over the whole step, so the shares add up to the same loss however the step is split.
    """
    lengths_N = torch.tensor([length for pair in part for length in pair.supervised])
    rows_S, ratio_S = torch.repeat_interleave(lengths_N).to(policy_S.device), policy_S - base_S
    values_S3 = torch.stack([policy_S, ratio_S, ratio_S.square()], 1).double()
    policy_N, ratio_N, squares_N = values_S3.new_zeros(len(lengths_N), 3).index_add(0, rows_S, values_S3).T
    margins_P = objective.beta * (ratio_N[::2] - ratio_N[1::2])
    terms = {
        "sigmoid": -nn.functional.logsigmoid(margins_P).sum() / len(step),
        "sft": -policy_N[::2].sum() / sum(pair.supervised[0] for pair in step),
        "squared_log_ratio": (squares_N / lengths_N.to(squares_N)).sum() / (2 * len(step)),
    }
    loss = torch.stack([weight * terms[name] for name, weight in objective.weights.items()]).sum()
    return loss, margins_P.detach()


def backward(
    policy: Policy, step: Sequence[Preference], objective: Objective, reference: Reference, untrained: bool
) -> tuple[Tensor, list[float]]:
    """Add the gradient of one step. While B = 0 the policy is its own reference, which saves that pass."""
    losses, margins = [], []
    for part in passes(step, policy.lm.pass_tokens if policy.lm.packed else 1):
        examples = [example for pair in part for example in pair.examples()]
        base_S = reference.get(part)
        if base_S is None and not untrained:
            with policy.adapter.disabled():
                reference.add(part, base_S := policy.score(examples))
        policy_S = policy.score(examples)
        if base_S is None:
            reference.add(part, policy_S.detach())
        base_S = policy_S.detach() if base_S is None or untrained else base_S.to(policy_S.device)
        loss, margins_P = share_of_loss(objective, policy_S, base_S, part, step)
        loss.backward()
        losses.append(loss.detach())
        margins.append(margins_P)
    return torch.stack(losses).sum(), torch.cat(margins).tolist()


def tune(policy: Policy, pairs: Sequence[Preference], options: Options, reference: Reference) -> Course:
    """Train an adapter that was just reset. The last step takes the pairs that are left."""
    size, objective, course = options.batch_size, objective_of(options), Course()
    total = options.steps * size if options.steps else options.epochs * len(pairs)

    def one_step(number: int) -> Tensor:
        step = draw(pairs, number * size, min((number + 1) * size, total), options.shuffle_seed)
        loss, margins = backward(policy, step, objective, reference, untrained=number == 0)
        course.margins += margins
        return loss

    # The probe would count passes and sequences, which vary with the lengths and do not change the result.
    fact("batch_size", size)
    fact("accumulation", 1)
    for name, value in objective.facts().items():
        fact(name, value)
    optimizer = options.optimizer(list(policy.adapter.parameters().values()), options.lr)
    course.losses = fit(optimizer, one_step, math.ceil(total / size), options).losses
    return course
