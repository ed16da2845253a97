"""The probe reads the same facts from a GPU as from a CPU."""

import pytest
from witness.forks import observe

GPU = "cuda"
SCRIPT = """
import torch
from lm import tiny
from peft import LoraConfig, get_peft_model
model = get_peft_model(tiny.model(), LoraConfig(r=4, target_modules="all-linear")).to(device).train()
weights = [weight for weight in model.parameters() if weight.requires_grad]
optimizer = torch.optim.AdamW(weights, 1e-2, fused=True)
scaler = torch.amp.GradScaler(device, init_scale=4.0, enabled=half)
for step, ids in enumerate(torch.randint(3, 259, (12, 4, 16)).to(device)):
    optimizer.zero_grad()
    with torch.autocast(device, torch.float16, enabled=half):
        loss = model(input_ids=ids, attention_mask=torch.ones_like(ids), labels=ids).loss
    scaler.scale(loss * (torch.nan if step == spoilt else 1.0)).backward()
    scaler.step(optimizer)
    scaler.update()
    if drifting:
        model.get_input_embeddings().weight.data += 0.01
"""


@pytest.mark.parametrize("changes", [{}, {"half": True}, {"spoilt": 5}, {"drifting": True}], ids=str)
def test_facts_and_health_do_not_depend_on_the_device(tmp_path, changes):
    names = {"half": False, "spoilt": None, "drifting": False} | changes
    ours, exact = (observe(SCRIPT, tmp_path, names=names | {"device": device}) for device in (GPU, "cpu"))
    assert (ours.facts, ours.health, ours.unobserved) == (exact.facts, exact.health, exact.unobserved)
    assert ours.facts["autocast"] == ("float16" if names["half"] else "off")
    assert bool(ours.health["nonfinite_loss"]) == bool(names["spoilt"])
    assert bool(ours.health["frozen_moved"]) == names["drifting"]
    assert ours.hardware["devices"] != ["cpu"]
