import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from lm import tiny

from nullarm.errors import InputError, WorkError
from nullarm.lm import Checkpoint, Compute, Encoding, Training, backward_nll, draw, encode, fit, load


def test_the_loop_follows_a_plain_padded_one(saved):
    training = Training(batch_size=3, lr=1e-2, weight_decay=0.1, clip=0.1)
    lm = load(saved(), Compute(precision="fp32"))
    examples = encode(lm, tiny.words(10), Encoding())
    lm.train_only(lm.model.model.layers.parameters())
    optimizer = training.optimizer(list(lm.model.model.layers.parameters()), 0)
    found = fit(optimizer, lambda step: backward_nll(lm, training.batch(examples, step)), 6, training).losses

    model, expected = tiny.model(), []
    weights = list(model.model.layers.parameters())
    optimizer = torch.optim.AdamW(weights, 1e-2, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, (6 - step) / 5))
    collate = transformers.DataCollatorForLanguageModeling(lm.tokenizer, mlm=False)
    for step in range(6):
        loss = model(**collate([{"input_ids": row.tokens} for row in training.batch(examples, step)])).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 0.1)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        expected.append(loss.item())
    assert found == pytest.approx(expected, abs=1e-4)


@given(st.integers(1, 20), st.integers(0, 99))
def test_each_epoch_draws_every_row_once(count, seed):
    stream = draw(range(count), 0, 2 * count, seed)
    assert sorted(stream[:count]) == sorted(stream[count:]) == list(range(count))
    assert draw(range(count), count // 2, 2 * count, seed) == stream[count // 2 :]


@given(st.integers(1, 50), st.floats(0, 1), st.sampled_from(["linear", "cosine", "constant"]))
def test_every_step_has_a_rate_and_one_has_the_peak(steps, warmup, schedule):
    factors = [Training(warmup=warmup, schedule=schedule).factor(step, steps) for step in range(steps)]
    assert min(factors) > 0
    assert max(factors) == 1


def test_divergence_stops_before_the_weights_are_spoilt():
    weight = torch.nn.Parameter(torch.zeros(1))

    def backward(step):
        loss = weight.sqrt().sum()
        loss.backward()
        return loss.detach()

    with pytest.raises(WorkError, match="diverged at step 1"):
        fit(Training().optimizer([weight], 0.1), backward, 3, Training())
    assert weight.item() == 0


def test_a_damaged_checkpoint_is_refused(tmp_path):
    (tmp_path / "state").write_bytes(b"half a file")
    with pytest.raises(InputError, match="not a readable checkpoint"):
        Checkpoint(tmp_path / "state", {})
