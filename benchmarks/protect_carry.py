"""Whether the defaults carry over: the control at three rates around its default, replay, and the default.

python benchmarks/protect_carry.py MODEL A.jsonl B.jsonl [--steps 50]
"""

import argparse
import logging

from nullarm.lm import encode, load, read
from nullarm.protect import Options
from nullarm.protect.evaluation import loss
from nullarm.protect.rates import default_rate
from nullarm.protect.training import tune

parser = argparse.ArgumentParser(description=__doc__)
for name in ("model", "a", "b"):
    parser.add_argument(name)
parser.add_argument("--steps", type=int, default=50)
parser.add_argument("--first-row", type=int, default=0)
args = parser.parse_args()
logging.disable(logging.WARNING)


def options(**more):
    return Options(steps=args.steps, batch_size=4, max_length=128, overflow="cut", **more)


lm = load(args.model)
a, b = (encode(lm, read(f"{file}?rows={args.first_row}:")[:600], options()) for file in (args.a, args.b))
tune(lm, a[160:], [], options(method="none"))
start = {name: tensor.clone() for name, tensor in lm.state_dict().items()}
before, rate = (loss(lm, a[:24]), loss(lm, b[:24])), default_rate(lm.model)
for method, lr in [
    ("none", rate),
    ("shield+replay", rate),
    ("replay", rate),
    ("none", rate / 2),
    ("none", rate * 2),
]:
    lm.load_state_dict(start)
    tune(lm, b[24:], a[32:160], options(method=method, lr=lr))
    forgetting, gain = loss(lm, a[:24]) - before[0], before[1] - loss(lm, b[:24])
    print(f"{method:13} {lr:8.2g}  forgetting {forgetting:.4f}  gain {gain:.4f}", flush=True)
