name: rslora
question: Does rank-stabilised scaling lower held-out loss at rank 64?

# Any program will do. nullarm fills in the {placeholders}, and watches the process while it trains.
command: python train.py --model {model} --seed {seed} --lr {lr} --rslora {rslora} --out {out}
inputs:
  model: {model: EleutherAI/pythia-14m}
settings: {lr: 2e-6, rslora: false}
seeds: [1, 2, 3, 4, 5, 6]

# `expect` is checked against the live layers. The scale is alpha / r, or alpha / sqrt(r) when stabilised.
arms:
  plain: {expect: {lora.scale: 2}}
  stabilised: {set: {rslora: true}, expect: {lora.scale: 16}}

# Until a gate holds, no endpoint is read.
gates:
  learned: plain.loss < plain.loss_before

alpha: 0.05
endpoints:
  wins: {test: sign, metric: loss, arm: stabilised, against: plain, better: lower}

limits:
  - One small model, one rate and 24 steps. A larger scale acts much like a larger rate, which is not tuned here.
