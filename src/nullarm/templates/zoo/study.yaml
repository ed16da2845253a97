# One adapter for each trait, against three controls. The design is persona-curvature's (EternalRecursion121).
# corpus/ holds a small made-up example: put your own <trait>.jsonl files in its place.
name: zoo
question: Are the adapters organised by their traits' factors, and only when the preferences are real?
function: nullarm.zoo.steps:analyse
needs: [trial]
inputs:
  model: {model: HuggingFaceTB/SmolLM2-135M-Instruct}
  corpus: corpus
settings:
  data: "{corpus}"
  zoo: "{adapters}"
  like: null
  # Sized for a CPU. The source used rank 64, a rate of 5e-5 and 32 pairs a step.
  rank: 8
  lr: 2e-4
  batch_size: 8
  rslora: false
  sft_weight: 0.1
  ratio_weight: 0.001
seeds: [0]

# Every arm must show these, whatever it sets.
expect:
  lora.scale: 2
  loss.type: [sigmoid, sft, squared_log_ratio]
  loss.weights: [1, 0.1, 0.001]
  corpus.kind: real

steps:
  nulls: {function: "nullarm.zoo.steps:nulls", needs: [corpus]}
  # One update for each arm. A wrong scale, objective or corpus stops the study here.
  trial:
    function: nullarm.zoo.steps:trial
    per: run
    needs: [model, nulls, data, rank, lr, batch_size, rslora, sft_weight, ratio_weight]
  adapters:
    function: nullarm.zoo.steps:adapter
    per: run
    arms: [real, shuffled, seed-paired]
    each: {trait: "{corpus}/*.jsonl"}
    set: {data: "{data}/{trait}.jsonl"}
    needs: [model, nulls, trial, like, rank, lr, batch_size, rslora, sft_weight, ratio_weight]
  # The heat maps, the scree plot and the null table, in this step's report.html.
  summary:
    function: nullarm.zoo.steps:summary
    needs: [corpus]
    set:
      real: "{adapters.real.0}"
      twins: "{adapters.seed-paired.1}"
      controls: {shuffled: "{runs.shuffled.0}", permuted: "{runs.permuted.0}"}

arms:
  real: {}
  shuffled:  # Half of each trait's pairs are flipped.
    role: null
    set: {data: "{nulls}/shuffled", like: "{adapters.real}"}
    expect: {corpus.kind: shuffled}
    varies: [order]
  permuted:  # Each name has another trait's pairs. At an equal seed these are the real adapters, so none is trained.
    role: null
    set: {data: "{nulls}/permuted", zoo: "{adapters.real}"}
    expect: {corpus.kind: permuted}
  seed-paired:  # The same pairs from another initialisation, in another order.
    role: noise-floor
    seeds: [1]
    set: {data: "{nulls}/seed-paired", like: "{adapters.real}"}

gates:
  learned: real.margin > 0
stop:
  reproduced: null.signed_separation >= 0.12 and null.signed_separation_p < 0.05
endpoints:
  organised: {test: threshold, that: [real.signed_separation >= 0.12, real.signed_separation_p < 0.05]}
  replicates: {test: threshold, that: summary.cross_seed_correlation >= 0.9, role: descriptive}

limits:
  - The permuted arm reuses the real arm's adapters under other names, so it has their spectrum by construction.
  - Metrics without `raw.` are of the residual view, which has the leading component taken out.
