# `--keep self` with every default, against the control at its default rate.
# held-out-prompts.txt is model-written, and asks for kinds that the shipped prompts lack: cooking, travel, verse,
# role play, gardening, jokes, pets and repairs. The KL is taken on the starting model's own answers to them.
name: protect-self
question: Does a keep set that the model wrote itself protect chat on other kinds of prompts?
function: nullarm.protect.steps:train
inputs:
  base: {model: HuggingFaceTB/SmolLM2-135M-Instruct}
  math: data/math.jsonl
  prompts: held-out-prompts.txt
settings:
  start: "{base}"
  data: "{math}?rows=2000:2600"
  keep_test: "{answers}/own.jsonl"
  data_test: "{math}?rows=2900:2924"
  kl: true
  steps: 50
  batch_size: 4
  max_length: 160
  overflow: cut
seeds: [1]
steps:
  own: {function: nullarm.protect.steps:write, needs: start}
  answers: {function: nullarm.protect.steps:write, needs: start, set: {data: "{prompts}", keep_tokens: 3500}}
arms:
  none: {set: {method: none}}
  shield: {set: {method: shield, keep: "{own}/own.jsonl"}}  # What `--keep self` does, with the writing shared.
  none_slower: {set: {method: none, lr: 8e-5}, role: context}  # Added after the others had run, to match the gain.
endpoints:
  quarter: {test: threshold, that: shield.kl <= 0.25 * none.kl and shield.gain >= 0.98 * none.gain}
