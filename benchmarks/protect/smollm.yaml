# The control has the rate that learnt most in pilot-smollm.yaml, and replay the one that forgot least while keeping
# 98% of that gain. The default has no setting, not even a rate. Both get the same 128 rows of A.
name: protect-smollm
question: Does the default keep SmolLM2's fiction while it learns math, and better than the best rival?
function: nullarm.protect.steps:train
inputs:
  base: {model: HuggingFaceTB/SmolLM2-135M}
  fiction: data/fiction.jsonl
  math: data/math.jsonl
settings:
  start: "{after_a}"
  keep: "{fiction}?rows=800:928"
  data: "{math}?rows=2000:2600"
  keep_test: "{fiction}?rows=940:972"
  data_test: "{math}?rows=2800:2824"
  steps: 100
  batch_size: 4
  max_length: 128
  overflow: cut
seeds: [1, 2, 3, 4, 5, 6]
steps:
  after_a:
    function: nullarm.protect.steps:learn
    needs: [batch_size, max_length, overflow]
    set: {start: "{base}", data: "{fiction}?rows=1200:1800", steps: 100, lr: 1.5e-4, held_out: ["{keep_test}", "{data_test}"]}
arms:
  none: {set: {method: none, lr: 1.4e-4}}
  default: {expect: {batch_size: 5}, varies: [optimizer.lr, data]}
  replay: {set: {method: replay, lr: 1.4e-4}, expect: {batch_size: 5}, varies: [data]}
gates:
  forgets: none.forgetting > 0.05
endpoints:
  forgets_a_tenth: {test: threshold, that: default.forgetting <= 0.1 * none.forgetting}
  still_learns: {test: threshold, that: default.gain >= 0.98 * none.gain}
  halves_replay: {test: threshold, that: default.forgetting <= 0.5 * replay.forgetting and default.gain >= replay.gain}
  beats_replay: {test: sign, metric: forgetting, arm: default, against: replay, better: lower}
  gain: {test: t, metric: gain, arm: default, against: none, better: higher, role: descriptive}
