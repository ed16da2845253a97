# The gather-delete executor as GodlyDonuts' shohin project preregistered it, and our design beside it.
# Sized for a CPU. source-size.yaml is the same study on a 135M base.
name: executor
question: Can a model learn single moves, and compose them with the source text gone?
function: nullarm.executor.steps:fit
inputs:
  base: {model: EleutherAI/pythia-14m}
  confirmation: {path: confirmation.json, sealed: true, until: [our_scores, our_packets, our_depth, bound]}
settings:
  {compiler: "{slots}", design: tied, gather: contextual, gold: false, width: 192, lr: 1e-3, steps: 1500}
seeds: [1, 2, 3]
evaluate:
  function: nullarm.executor.steps:score
  needs: run
  set: {board: "{development}/2.jsonl", intervention: none}

steps:
  slots:  # The preregistered compiler, and the packets of 96,000 rows for all of its arms.
    function: nullarm.executor.steps:compiler
    needs: base
    set: {kind: slots, block: 4, window: 512, width: 96, layers: 3, rows: 96000, steps: 3000, batch_size: 64,
          lr: 2e-3, floor: 0.01}
  counting: {function: "nullarm.executor.steps:compiler", needs: base, per: seed}  # Ours.
  development: {function: "nullarm.executor.steps:boards", set: {depths: [2], rows: 2048, doubles: 0}}
  deeper: {function: "nullarm.executor.steps:boards", set: {depths: [8, 64], rows: 512}}
  sealed: {function: "nullarm.executor.steps:boards", set: {plan: "{confirmation}"}, seed: drawn}
  binding:
    function: nullarm.executor.steps:bind
    per: run
    arms: [tied, untied, gold, retained, lexical, ours]
    needs: [run, design, gather, gold, width, lr, steps]
  deep: {function: "nullarm.executor.steps:depths", per: run, arms: [ours], needs: run, set: {boards: "{deeper}"}}
  confirm: {function: "nullarm.executor.steps:depths", per: run, arms: [ours], needs: run, set: {boards: "{sealed}"}}

arms:
  tied: {seeds: [1]}  # The preregistered arms have one seed, as the source's had.
  untied: {seeds: [1], set: {design: untied}, varies: [init]}
  gold: {seeds: [1], set: {gold: true}, varies: [data]}
  retained: {seeds: [1], set: {design: retained}, role: context}
  moves_shuffled: {rescore: tied, set: {intervention: operations}}
  query_shuffled: {rescore: tied, set: {intervention: query}}
  gold_rescored: {rescore: tied, set: {intervention: gold}}
  lexical: {seeds: [1], set: {gather: lexical}, varies: [init, data]}  # The source's later repair.
  ours:
    set: {compiler: "{counting}", design: locating, gather: ordered, width: 64, lr: 1e-2}
    varies: [init, data]
  ours_moves_shuffled: {rescore: ours, set: {intervention: operations}}
  ours_query_shuffled: {rescore: ours, set: {intervention: query}}
  ours_gold_rescored: {rescore: ours, set: {intervention: gold}}

gates:
  compiled: [slots.exact >= 0.999, min(counting.exact) >= 0.999]
endpoints:
  # The source's ten gates, in its order.
  solvable: {test: threshold, that: retained.answer >= 0.95}
  ceiling:
    test: threshold
    that: [gold.answer >= 0.98, gold.final_state >= 0.98, gold.transitions >= 0.95, gold.query >= 0.99]
  learned:
    test: threshold
    that: [tied.answer >= 0.9, tied.final_state >= 0.9, tied.transitions >= 0.85, tied.query >= 0.99]
  surfaces: {test: threshold, that: [tied.worst_surface >= 0.85, tied.quartets.answer >= 400 / 512]}
  interface:
    test: threshold
    that: [gold_rescored.answer - tied.answer <= 0.05, gold_rescored.final_state - tied.final_state <= 0.05]
  uses_moves:
    test: threshold
    that: [moves_shuffled.answer <= 0.45, tied.answer - moves_shuffled.answer >= 0.4,
           moves_shuffled.final_state <= 0.45, tied.final_state - moves_shuffled.final_state >= 0.4]
  uses_query: {test: threshold, that: [query_shuffled.answer <= 0.45, tied.answer - query_shuffled.answer >= 0.4]}
  covered: {test: threshold, that: [moves_shuffled.coverage >= 0.99, query_shuffled.coverage >= 0.99]}
  tying:
    test: threshold
    that: [untied.answer - tied.answer <= 0.02, untied.final_state - tied.final_state <= 0.02,
           tied.parameters < untied.parameters]
  bound: {test: threshold, that: [min(binding.all) == 1, max(binding.parameters) < 150e6]}
  # Our design's development gates, on its worst seed.
  our_scores:
    test: threshold
    that: [min(ours.worst_surface) >= 0.99, min(ours.final_state) >= 0.99, min(ours.transitions) >= 0.99,
           min(ours.quartets.answer) >= 0.98, max(ours_gold_rescored.answer) - min(ours.answer) <= 0.01]
  our_packets:
    test: threshold
    that: [max(ours_moves_shuffled.answer) <= 0.45, max(ours_moves_shuffled.final_state) <= 0.45,
           max(ours_query_shuffled.answer) <= 0.45, min(ours_moves_shuffled.coverage) >= 0.99,
           min(ours_query_shuffled.coverage) >= 0.99]
  our_depth:
    test: threshold
    that: [min(ours.deep.depth_8.transitions) >= 0.99, min(ours.deep.depth_64.transitions) >= 0.95]
  # The sealed board.
  confirmed:
    test: threshold
    that: [min(ours.confirm.worst_to_8) >= 0.995, min(ours.confirm.depth_64.answer) >= 0.99,
           min(ours.confirm.depth_8.transitions) >= 0.99, min(ours.confirm.depth_64.transitions) >= 0.95]
  causal:
    test: threshold
    that: [max(ours.confirm.shuffled_operations) <= 0.45, max(ours.confirm.shuffled_query) <= 0.45,
           min(ours.confirm.coverage) >= 0.99]

decisions:  # The source's rules for its design. Ours is settled by `confirmed` and `causal`.
  - {when: not ceiling and not learned, then: "As preregistered, the typed updater and consumer are inadequate."}
  - {when: not learned, then: "As preregistered, return to the quality of the compiler's packets."}
  - {when: not (uses_moves and uses_query), then: "As preregistered, reject causal use of the packet."}
  - {when: not tying, then: "Keep the tied arm only as a baseline, and credit nothing to tying."}
  - when: solvable and ceiling and surfaces and interface and covered and bound
    then: The preregistered design advances to a confirmation of its own.
  - {then: The preregistered design does not advance.}
limits:
  - An isolated execution component. Nothing here shows reasoning, halting or an architectural novelty.
  - The sealed board's names and combinations of wordings are fresh. Its grammar is that of training.
  - The verdict needs all ten gates of the preregistered design too. Ours is read from `confirmed` and `causal`.
