import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from nullarm.probe.observation import Observation
from nullarm.rules import check_expectation
from nullarm.rules.expectations import holds, literal

LAYERS = {"adapted": ["layers.*.attn.q_proj", "layers.*.attn.v_proj"]}


@pytest.mark.parametrize(
    ("fact", "seen", "right", "wrong"),
    [
        ("lora.scale", 2.0, [2, "2", [2], {"q_proj": 2}, {"min": 2}], [16, 2.1, {"k_proj": 2}, {"max": 1}]),
        ("lora.scale", 2**0.5, [1.41, 1.4142], [1.4, 1]),
        (
            "lora.rank",
            {"q_proj": 4, "v_proj": 8},
            [[8, 4], {"attn.v_proj": 8}],
            [4, {"v_proj": 4}, {"max": 4}],
        ),
        (
            "lora.targets",
            ["q_proj", "v_proj"],
            [["v_proj", "attn.q_proj"]],
            ["q_proj", ["q_proj", "v_proj", "k"]],
        ),
        ("optimizer.type", "AdamW", ["adamw", "torch.optim.AdamW", "adamw_torch"], ["Adam"]),
        ("optimizer.lr", 3 * 1e-4, [3e-4, "3e-4"], [3.01e-4, 0]),
        ("optimizer.steps", 10_000_000, [1e7], [10_000_001]),
        ("optimizer.betas", [0.9, 0.98], [(0.9, 0.98)], [[0.98, 0.9], 0.9]),
        ("model.dtype", "bfloat16", ["bf16", "torch.bfloat16"], ["fp16"]),
        ("autocast", "off", [False, None, "no"], [True, "bf16"]),
        ("loss.type", ["sigmoid", "sft"], [["sft", "sigmoid"]], ["sigmoid"]),
        ("loss.type", "sigmoid", [["sigmoid"]], [["sigmoid", "sft"]]),
        ("loss.weights", [1.0, 0.1], [[1, 0.1]], [[0.1, 1], [1]]),
        ("tokens.supervised", 0.4963, [0.5, {"min": 0.3, "max": 0.6}], [1, {"min": 0.5}]),
        (
            "frozen",
            ["embed.weight", "layers.*.norm.bias"],
            [["embed", "norm"], "*"],
            ["embed", ["*", "head"]],
        ),
    ],
)
def test_the_form_is_forgiven_and_the_value_is_not(fact, seen, right, wrong):
    observation = Observation(facts={fact: seen}, trace=LAYERS)
    for value in right + wrong:
        check_expectation(fact, value)
    assert [value for value in right + wrong if holds(fact, value, observation)] == right


@pytest.mark.parametrize(
    ("fact", "value", "remedy"),
    [
        ("lora.scale", "big", "is a number"),
        ("lr", True, "is a number"),
        ("tokens.longest", {"min": 9, "max": 3}, "cannot be"),
        ("tokens.longest", {"min": 1, "most": 3}, "`min` and `max`"),
        ("data", "shuffled", r"varies: \[data\]"),
    ],
)
def test_a_malformed_expectation_is_refused(fact, value, remedy):
    with pytest.raises(ValueError, match=remedy):
        check_expectation(fact, value)


SCALARS = (
    st.booleans() | st.integers(-9999, 9999) | st.floats(1e-12, 1e6) | st.text("aN01 :#,.-_e", max_size=6)
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    SCALARS | st.lists(SCALARS, max_size=3) | st.dictionaries(st.text("ab.", min_size=1), SCALARS, max_size=2)
)
def test_a_printed_line_reads_back_as_an_expectation_that_holds(value):
    read = YAML(typ="safe", pure=True).load(f"{{own: {literal(value)}}}")["own"]
    assert holds("own", read, Observation(facts={"own": value}))
