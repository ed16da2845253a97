"""What may cross from the text to an executor, and what host code may do."""

import ast
import dataclasses
import inspect
from pathlib import Path

import pytest
import torch

import nullarm.executor
from nullarm.executor import Packet
from nullarm.executor.cells import LocatingExecutor, PreregisteredExecutor, sinkhorn
from nullarm.executor.gather import Parse, counted, gather, in_order, normalised
from nullarm.executor.scoring import donors

EXECUTORS = {
    "ours": lambda: LocatingExecutor(8, 16),
    "tied": lambda: PreregisteredExecutor(8, 8, 16, tied=True),
    "untied": lambda: PreregisteredExecutor(8, 8, 16, tied=False),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def packet(**changes):
    shapes = {
        "names": (5, 3, 8),
        "query": (5, 8),
        **dict.fromkeys(("operation", "entity", "amount"), (5, 2, 8)),
    }
    vectors = {name: torch.randn(shape) for name, shape in shapes.items()}
    return Packet(**{**vectors, "direction": torch.randn(5, 2, 2).softmax(-1), **changes})


@pytest.mark.parametrize(
    "smuggled",
    [
        pytest.param({"query": torch.ones(5, 40, dtype=torch.long)}, id="token ids"),
        pytest.param({"query": torch.ones(5, 40, dtype=torch.bool)}, id="a mask"),
        pytest.param({"query": "Who stands at place 2?"}, id="text"),
        pytest.param({"names": torch.randn(5, 10, 40)}, id="pointer logits"),
        pytest.param({"entity": torch.randn(5, 2, 40)}, id="one role's pointer logits"),
        pytest.param({"operation": torch.randn(5, 40, 8)}, id="memory as operations"),
        pytest.param({"query": torch.randn(5, 40, 8)}, id="memory as the query"),
        pytest.param({"direction": torch.full((5, 2, 2), 3.0)}, id="logits as probabilities"),
        pytest.param({"memory": torch.randn(5, 40, 8)}, id="another field"),
    ],
)
def test_a_packet_cannot_carry(smuggled):
    with pytest.raises((TypeError, ValueError)):
        packet(**smuggled)


def test_nothing_leads_back_from_a_packet_or_can_be_hung_on_it():
    memory = torch.randn(5, 40, 8, requires_grad=True) * 2
    made = packet(names=memory[:, :3])
    assert made.names.grad_fn is None
    assert made.names.untyped_storage().nbytes() == made.names.nbytes
    with pytest.raises((AttributeError, TypeError)):
        made.memory = memory
    with pytest.raises(dataclasses.FrozenInstanceError):
        made.names = memory


@pytest.mark.parametrize("design", EXECUTORS)
def test_an_executor_takes_a_packet_and_nothing_else(design):
    executor = EXECUTORS[design]()
    assert list(inspect.signature(executor.forward).parameters) == ["packet"]
    with pytest.raises(TypeError, match="Packet"):
        executor(dict(packet()))


@pytest.mark.parametrize("design", EXECUTORS)
def test_training_never_composes_and_evaluation_does(design):
    executor, whole = EXECUTORS[design](), packet()
    other = dataclasses.replace(
        whole, direction=torch.stack([whole.direction[:, 0].flip(-1), whole.direction[:, 1]], 1)
    )
    assert torch.equal(executor(whole).states_BK33[:, 1], executor(other).states_BK33[:, 1])
    found = executor.eval()(whole)
    first, second = found.transitions_BK33.unbind(1)
    assert torch.allclose(
        found.states_BK33[:, 1], executor.settle(second @ executor.settle(first)), atol=1e-6
    )
    assert not torch.equal(found.states_BK33[:, 1], executor(other).states_BK33[:, 1])


@pytest.mark.parametrize("design", EXECUTORS)
def test_no_parameter_is_padding(design):
    executor = EXECUTORS[design]()
    found = executor(packet())
    sum((part**2).sum() for part in found).backward()
    assert all(parameter.grad is not None and parameter.grad.any() for parameter in executor.parameters())


def test_probabilities_that_were_rounded_up_leave_no_negative_state():
    executor = EXECUTORS["tied"]()
    executor.cells[0].transition[-1].bias.data = 50 * torch.eye(3).flip(0).flatten()
    assert executor(packet(direction=torch.tensor([1.0, 2e-4]).repeat(5, 2, 1))).states_BK33.min() >= 0


def test_the_model_path_cannot_reach_the_simulator_or_the_words():
    folder, seen = Path(nullarm.executor.__file__).parent, set()
    waiting = ["reader", "compilers", "gather", "packet", "cells", "retained"]
    while waiting:
        seen.add(name := waiting.pop())
        for node in ast.walk(ast.parse((folder / f"{name}.py").read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("nullarm.executor"):
                waiting += {node.module.split(".")[2]} - seen
            if name in ("gather", "cells") and isinstance(node, ast.Attribute):
                assert node.attr not in ("argmax", "item", "tolist", "round", "topk", "max")
    assert not seen & {"moves", "audit", "wording", "labels", "board"}


def test_sinkhorn_gives_a_doubly_stochastic_matrix():
    found = sinkhorn(torch.randn(50, 3, 3))
    assert torch.allclose(found.sum(1), torch.ones(50, 3), atol=1e-5)
    assert torch.allclose(found.sum(2), torch.ones(50, 3), atol=0.05)


def test_the_gathers_take_their_vectors_from_where_they_say():
    members = torch.eye(12)[None, 1:11]
    memory, embeddings = torch.randn(2, 1, 12, 8)
    parse = Parse(memory, members, members, torch.full((1, 2, 2), 0.5))
    contextual, lexical = (gather(kind, parse, embeddings) for kind in ("contextual", "lexical"))
    assert torch.equal(contextual.entity, memory[:, 6:8])
    assert torch.equal(lexical.entity, embeddings[:, 6:8])
    assert torch.equal(lexical.names, embeddings[:, 1:4])
    assert torch.equal(lexical.query, memory[:, 10])


def test_mentions_are_numbered_by_their_starts():
    inside, starts = torch.tensor([[[0.0, 1, 1, 1, 0, 1]], [[0.0, 1, 0, 1, 0, 1]]])
    assert counted(inside, starts, 4)[0].tolist() == [
        [0, 1, 1, 0, 0, 0],
        [0, 0, 0, 1, 0, 0],
        [0, 0, 0, 0, 0, 1],
        [0] * 6,
    ]


def test_the_ordered_gather_tells_swapped_tokens_apart_and_is_differentiable():
    a, b, gap = torch.randn(3, 16)
    embeddings = torch.stack([a, b, gap, b, a, gap, gap, a, b])[None]
    members = torch.zeros(1, 3, 9)
    members[0, 0, :2] = members[0, 1, 3:5] = members[0, 2, 7:] = 1
    first, swapped, again = in_order(members.requires_grad_(), embeddings)[0]
    assert torch.allclose(first, again, atol=1e-6)
    assert (first - swapped).norm() > 1
    assert torch.allclose(*(normalised(members) @ embeddings)[0, :2])
    assert torch.autograd.grad(first.sum(), members)[0].any()


def test_every_donor_has_another_value_if_any_row_has():
    values = [0] * 97 + [1, 2, 2]
    assert all(values[donor] != value for donor, value in zip(donors(values), values, strict=True))
    assert donors([7, 7]) == [0, 1]
