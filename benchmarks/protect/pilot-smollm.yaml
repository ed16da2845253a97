# The pilot for a second model and task pair, on rows that no reported study reads.
name: protect-pilot-smollm
question: At which rate does each method learn math best, and how much fiction does it then forget?
function: nullarm.protect.steps:train
inputs:
  base: {model: HuggingFaceTB/SmolLM2-135M}
  fiction: data/fiction.jsonl
  math: data/math.jsonl
settings:
  start: "{after_a}"
  keep: "{fiction}?rows=32:160"
  data: "{math}?rows=40:500"
  keep_test: "{fiction}?rows=0:16"
  data_test: "{math}?rows=0:24"
  steps: 50
  batch_size: 4
  max_length: 128
  overflow: cut
seeds: [0]
steps:
  after_a:
    function: nullarm.protect.steps:learn
    needs: [steps, batch_size, max_length, overflow]
    set: {start: "{base}", data: "{fiction}?rows=160:760", lr: 1.5e-4, held_out: ["{keep_test}", "{data_test}"]}
arms:
  none: {set: {method: none}, grid: {lr: [7e-5, 1.4e-4, 2.8e-4]}}
  shield: {set: {method: shield}, grid: {lr: [7e-5, 1.4e-4, 2.8e-4]}}
  replay: {set: {method: replay}, expect: {batch_size: 5}, varies: [data], grid: {lr: [7e-5, 1.4e-4, 2.8e-4]}}
