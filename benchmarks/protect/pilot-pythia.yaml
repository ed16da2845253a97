# Picks each method's setting for pythia.yaml, on rows that no reported study reads.
name: protect-pilot-pythia
question: At which rate does each method learn code best, and how much math does it then forget?
function: nullarm.protect.steps:train
inputs:
  base: {model: EleutherAI/pythia-70m}
  math: data/math.jsonl
  code: data/code.jsonl
settings:
  start: "{after_a}"
  keep: "{math}?rows=32:160"
  data: "{code}?rows=40:500"
  keep_test: "{math}?rows=0:24"
  data_test: "{code}?rows=0:32"
  steps: 100
  batch_size: 4
  max_length: 128
  overflow: cut
seeds: [0]
steps:
  after_a:
    function: nullarm.protect.steps:learn
    needs: [batch_size, max_length, overflow]
    set: {start: "{base}", data: "{math}?rows=160:760", steps: 150, lr: 1e-4, held_out: ["{keep_test}", "{data_test}"]}
arms:
  none: {set: {method: none}, grid: {lr: [4e-5, 8e-5, 1.6e-4]}}
  shield: {set: {method: shield, softness: 5, boost: 2}, grid: {lr: [4e-5, 8e-5, 1.6e-4]}}
  replay: {set: {method: replay}, expect: {batch_size: 5}, varies: [data], grid: {lr: [4e-5, 8e-5, 1.6e-4]}}
  ewc: {set: {method: ewc}, grid: {lr: [8e-5], ewc_weight: [1, 10, 100, 1000]}}
  ewc_fast: {set: {method: ewc, lr: 1.6e-4}, grid: {ewc_weight: [1000, 10000]}}
  lora: {set: {method: lora}, expect: {lora.rank: 16}, grid: {lr: [4e-4, 8e-4, 1.6e-3]}}
