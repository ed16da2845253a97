# Each rival has the setting that forgot least in pilot-pythia.yaml while keeping 98% of the control's best gain.
# The default and the shield have their own settings and rate. All get the same 128 rows of A.
name: protect-pythia
question: Does the default keep pythia-70m's math while it learns code, and better than the best rival?
function: nullarm.protect.steps:train
inputs:
  base: {model: EleutherAI/pythia-70m}
  math: data/math.jsonl
  code: data/code.jsonl
settings:
  start: "{after_a}"
  keep: "{math}?rows=1064:1192"
  data: "{code}?rows=600:1100"
  keep_test: "{math}?rows=1000:1032"
  data_test: "{code}?rows=500:532"
  steps: 100
  batch_size: 4
  max_length: 128
  overflow: cut
seeds: [7, 8, 9, 10, 11, 12]
steps:
  after_a:
    function: nullarm.protect.steps:learn
    needs: [batch_size, max_length, overflow]
    set: {start: "{base}", data: "{math}?rows=1200:1800", steps: 150, lr: 1e-4, held_out: ["{keep_test}", "{data_test}"]}
arms:
  none: {set: {method: none, lr: 8e-5}}  # The rate at which it learnt most.
  default: {expect: {batch_size: 5}, varies: [optimizer.lr, data]}
  shield: {set: {method: shield}, varies: [optimizer.lr], role: context}
  replay: {set: {method: replay, lr: 8e-5}, expect: {batch_size: 5}, varies: [data]}
  ewc: {set: {method: ewc, lr: 8e-5, ewc_weight: 100}, role: context, seeds: [7]}
gates:
  forgets: none.forgetting > 0.05
endpoints:
  forgets_a_tenth: {test: threshold, that: default.forgetting <= 0.1 * none.forgetting}
  still_learns: {test: threshold, that: default.gain >= 0.98 * none.gain}
  halves_replay: {test: threshold, that: default.forgetting <= 0.5 * replay.forgetting and default.gain >= replay.gain}
  beats_replay: {test: sign, metric: forgetting, arm: default, against: replay, better: lower}
  gain: {test: t, metric: gain, arm: default, against: none, better: higher, role: descriptive}
