# The lookahead ladder, sized for two cores. `source-size.yaml` is the same study at its original size.
# Put text in data/ first: `python fetch.py`, or your own JSONL files under the same names.
name: ladder
question: Does looking further ahead on task B pick better neurons to protect?
function: nullarm.protect.steps:train
inputs:
  base: {model: EleutherAI/pythia-70m}
  math: data/math.jsonl
  code: data/code.jsonl
  fiction: data/fiction.jsonl
settings:
  start: "{after_a}"
  keep_test: "{math}?rows=1000:1032"  # The outcome half. Selectors see only the probe half, `keep` below.
  data: "{code}?rows=600:1100"
  data_test: "{code}?rows=500:508"
  steps: 48
  batch_size: 2
  max_length: 128
  overflow: cut
  lr: 8e-5
  schedule: constant
  warmup: 0
  method: mask
seeds: [1, 2, 3, 4, 5, 6]  # Seed 0 builds the masks and is never evaluated.

steps:
  after_a:
    function: nullarm.protect.steps:learn
    needs: [max_length, overflow]
    set:
      start: "{base}"
      data: "{math}?rows=1200:1800"
      steps: 150
      batch_size: 4
      lr: 1e-4
      held_out: ["{keep_test}", "{data_test}", "{fiction}?rows=1000:1008"]
  at_base:
    function: &score nullarm.protect.steps:score
    each: {selector: [crowding, footprint, join]}
    needs: &recipe [start, data, batch_size, max_length, overflow, lr, schedule, warmup]
    set: {<<: &probe {keep: "{math}?rows=1040:1190", probe_tokens: 1024}, start: "{base}"}
  squares: {function: *score, needs: [start, max_length, overflow], set: {<<: *probe, selector: fisher}}
  full: {function: *score, needs: *recipe, set: &full {<<: *probe, selector: curvature, steps: "{steps}"}}
  ledger: {function: *score, needs: *recipe, set: {<<: *probe, selector: ledger, probe_tokens: 4096}}
  rungs: {function: *score, each: {lookahead: [1, 4, 16]}, needs: *recipe, set: {<<: *probe, selector: lookahead}}
  fiction_full: {function: *score, needs: *recipe, set: {<<: *full, data: &stories "{fiction}?rows=1100:2000"}}
  fiction_rung: {function: *score, needs: *recipe, set: {<<: *probe, data: *stories, selector: lookahead, lookahead: 4}}
  ledger_agrees: {function: &agree nullarm.protect.steps:agreement, set: {scores: "{ledger}", against: "{full}"}}
  rung_agrees: {function: *agree, each: {lookahead: [1, 4, 16]}, set: {scores: "{rungs}", against: "{full}"}}
  g1: {function: nullarm.protect.gates:mask_reproduces, needs: *recipe, set: {<<: *full, against: "{full}"}}
  g2: {function: nullarm.protect.gates:ledger_is_exact, needs: *recipe, set: *probe}
  g3:
    function: nullarm.protect.gates:endpoint_reproduces
    seed: 1
    needs: *recipe
    set:
      steps: "{steps}"
      keep_test: "{keep_test}"
      method: mask
      mask: "{at_base.crowding}/scores.npz"
      against: "{runs.crowding.1}"
  g4: {function: nullarm.protect.gates:capture_is_stable, needs: *recipe}

arms:
  crowding: {set: &crowding {mask: "{at_base.crowding}/scores.npz"}}
  ahead_0: {set: &ledger {mask: "{ledger}/scores.npz"}}
  ahead_1: {set: {mask: "{rungs.1}/scores.npz"}}
  ahead_4: {set: {mask: "{rungs.4}/scores.npz"}}
  ahead_16: {set: {mask: "{rungs.16}/scores.npz"}}
  curvature: {set: {mask: "{full}/scores.npz"}}
  fisher: {<<: &context {role: context, seeds: [1, 2, 3, 4]}, set: {mask: "{squares}/scores.npz"}}
  footprint: {<<: *context, set: {mask: "{at_base.footprint}/scores.npz"}}
  join: {<<: *context, set: {mask: "{at_base.join}/scores.npz"}}
  random: {<<: *context, set: {method: random}}
  baseline: {<<: *context, set: {method: none}}
  fiction_curvature:
    <<: &transfer {role: context, seeds: [1, 2, 3]}
    set: {<<: &fiction {data: *stories, data_test: "{fiction}?rows=1000:1008"}, mask: "{fiction_full}/scores.npz"}
  fiction_ahead_4: {<<: *transfer, set: {<<: *fiction, mask: "{fiction_rung}/scores.npz"}}
  fiction_ahead_0: {<<: *transfer, set: {<<: [*fiction, *ledger]}}
  fiction_crowding: {<<: *transfer, set: {<<: [*fiction, *crowding]}}
  fiction_random: {<<: *transfer, set: {<<: *fiction, method: random}}

gates:
  G1: g1.same_layers == 1
  G2: g2.error <= 1e-3
  G3: g3.rerun_gap <= 1e-6 and g3.evaluator_gap <= 1e-3
  G4: [g4.spearman >= 0.99, g4.jaccard >= 0.9, g4.moved_1 < g4.moved_4 < g4.moved_16]

correction: bonferroni
endpoints:
  trend:
    {<<: &primary {metric: forgetting, better: lower, interval: bootstrap}, test: trend,
     order: [ahead_0, ahead_1, ahead_4, ahead_16, curvature]}
  ledger_beats_crowding: {<<: *primary, test: sign, arm: ahead_0, against: crowding}
  saturation:  # The margin is about 7% of what a pilot's baseline forgot, as the source's 0.09 is of its own.
    {<<: *primary, test: equivalence, arms: [ahead_16, ahead_4, ahead_1, ahead_0], against: curvature, margin: 0.02}
  transfer:
    test: rank-agreement
    metric: forgetting
    arms: [fiction_curvature, fiction_ahead_4, fiction_ahead_0, fiction_crowding, fiction_random]
    against: [curvature, ahead_4, ahead_0, crowding, random]
    predicted: [fiction_curvature, fiction_ahead_4, fiction_ahead_0, fiction_crowding, fiction_random]
  agreement_rises:  # A diagnostic and never a gate: in the source, the rung least like curvature protected best.
    test: threshold
    role: descriptive
    that: ledger_agrees.spearman < rung_agrees.1.spearman < rung_agrees.4.spearman < rung_agrees.16.spearman
