"""What `suite.py` times. A scene writes inputs in the current folder, and gives the cases that use them."""

import json
import shlex
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import engine
import zoo_peer

HERE = Path(__file__).resolve().parent
SCENES = {}


@dataclass
class Case:
    name: str
    size: str  # Empty if it has no input to scale.
    words: str  # What follows `nullarm`.
    peers: dict[str, str] = field(default_factory=dict)


def scene(*names):
    def register(function):
        SCENES[function] = names
        return function

    return register


def script(name, words=""):
    return f"python {shlex.quote(str(HERE / name))} {words}"


def peer(words):
    return script("suite_peers.py", words)


def nullarm(words):
    subprocess.run(["nullarm", *shlex.split(words)], check=True, capture_output=True)


def study(name="study.yaml", **keys):
    Path(name).write_text(json.dumps({"name": "bench", **keys}))


def t_test(arm, against):
    return {"test": "t", "metric": "loss", "arm": arm, "against": against, "better": "lower"}


@scene("help", "schema", "init")
def start(scale, draw):
    return [Case("help", "", "--help"), Case("schema", "", "schema"), Case("init", "", "init new")]


@scene("run (results)")
def results(scale, draw):
    arms, seeds = ["control", *(f"arm{n}" for n in range(9))], 100 * scale
    lines = [
        f"{arm},{seed},{draw.gauss(2 - n / 50, 0.1):.5f},{draw.random():.5f}\n"
        for n, arm in enumerate(arms)
        for seed in range(seeds)
    ]
    Path("rows.csv").write_text("arm,seed,loss,accuracy\n" + "".join(lines))
    study(results="rows.csv", endpoints={f"{arm}_wins": t_test(arm, "control") for arm in arms[1:]})
    peers = {"pandas and SciPy": peer("results rows.csv")}
    return [Case("run (results)", f"{len(lines):,} rows, 9 tests", "run .", peers)]


@scene("run (functions)", "run (nothing to do)")
def trivial(scale, draw):
    """The peer is Snakemake at its fastest settings, if `snakemake` is on the PATH."""
    runs, done = 100 * scale, Path("done")
    done.mkdir()
    for folder in (Path(), done):
        engine.write_study(folder, runs)
        snakemake = shlex.join(engine.write_snakefile(folder, runs))
    nullarm("run done --jobs 2")
    first = again = {}
    if shutil.which("snakemake"):
        first, again = {"Snakemake": snakemake}, {"Snakemake": f"env --chdir done {snakemake}"}
        subprocess.run(shlex.split(again["Snakemake"]), check=True, capture_output=True)
    return [
        Case("run (functions)", f"{runs:,} trivial runs, 2 at once", "run . --jobs 2", first),
        Case("run (nothing to do)", f"{runs:,} finished runs", "run done --jobs 2", again),
    ]


@scene("run (fine-tunes)")
def fine_tunes(scale, draw):
    loop = shlex.join(engine.write_shell_loop(Path()))
    return [Case("run (fine-tunes)", "", "run .", {"A shell loop over the quick start's 12 runs": loop})]


WORK = """
import random

def main(run):
    draw = random.Random(f"{run.seed} {run.settings['shift']}")
    (run.out / "weights.bin").write_bytes(draw.randbytes(500_000))
    run.log(loss=draw.gauss(-run.settings["shift"], 1))
"""


@scene("check", "register")
def unregistered(scale, draw):
    Path("work.py").write_text(WORK)
    Path("data").mkdir()
    for number in range(10 * scale):
        Path(f"data/{number}.bin").write_bytes(draw.randbytes(5_000_000))
    grid = {"shift": list(range(4 * scale))}
    keys = {"function": "work.py:main", "inputs": {"data": "data"}, "seeds": [1, 2, 3], "grid": grid}
    study(**keys, endpoints={"wins": t_test("shift=1", "shift=0")})
    size = f"{4 * scale} arms, {50 * scale} MB of data"
    return [
        Case("check", size, "check ."),
        Case("register", size, "register .", {"`sha256sum`": "sh -c 'sha256sum data/* work.py study.yaml'"}),
    ]


@scene("status", "report", "amend", "verify", "prune")
def finished(scale, draw):
    Path("work.py").write_text(WORK)
    seeds = draw.sample(range(10**6), 50 * scale)
    keys = {"function": "work.py:main", "seeds": seeds, "grid": {"shift": [0, 1]}}
    study(**keys, endpoints={"wins": t_test("shift=1", "shift=0")})
    nullarm("run . --jobs 2")
    manifests = sorted(Path("study.nullarm/work").glob("*/MANIFEST.sha256"))
    lines = [
        line.replace("  ", f"  {m.parent}/") for m in manifests for line in m.read_text().splitlines(True)
    ]
    Path("SHA256SUMS").write_text("".join(lines))
    size = f"{100 * scale:,} runs, {50 * scale} MB"
    return [
        Case("status", size, "status ."),
        Case("report", size, "report ."),
        Case("amend", size, "amend . --why again --redo shift=1"),
        Case("verify", size, "verify .", {"`sha256sum -c`": "sha256sum -c SHA256SUMS"}),
        Case("prune", size, "prune . --megabytes 0.1"),
    ]


@scene("watch", "diff")
def watched(scale, draw):
    train = peer(f"train {1000 * scale} {draw.randrange(10**6)}")
    for name in "ab":
        nullarm(f"watch --out {name} -- {train}")
    size = f"{1000 * scale:,} tiny steps"
    return [
        Case("watch", size, f"watch --out c -- {train}", {"The script alone": train}),
        Case("diff", size, "diff a b"),
    ]


@scene("nulls shuffle", "nulls derange", "zoo nulls")
def nulls(scale, draw):
    rows = zoo_peer.pairs("short", 10_000 * scale, draw.randrange(10**6))
    zoo_peer.write(Path("pairs.jsonl"), rows)
    for number in range(20 * scale):
        zoo_peer.write(Path(f"corpus/{number}.jsonl"), zoo_peer.pairs("short", 500, draw.randrange(10**6)))
    size, plain = f"{len(rows):,} pairs", "A `json` script"
    swap, move = "shuffle pairs.jsonl --swap chosen rejected", "derange pairs.jsonl --field chosen"
    return [
        Case("nulls shuffle", size, f"nulls {swap} --out out", {plain: peer("shuffle pairs.jsonl out")}),
        Case("nulls derange", size, f"nulls {move} --out out", {plain: peer("derange pairs.jsonl out")}),
        Case("zoo nulls", size, "zoo nulls corpus --out out", {plain: peer("controls corpus out")}),
    ]


def small_model():
    """Four layers of 128, with SmolLM2's tokenizer. `zoo_train.py` and `protect_speed.py` use real models."""
    import transformers

    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(zoo_peer.MODEL)
    sizes = {"hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": 4, "num_attention_heads": 4}
    config = transformers.LlamaConfig(**sizes, vocab_size=len(tokenizer), tie_word_embeddings=True)
    for part in (transformers.LlamaForCausalLM(config), tokenizer):
        part.save_pretrained("model")


@scene("protect train", "protect train --method none", "protect score", "protect eval", "zoo train")
def training(scale, draw):
    small_model()
    for name in ("old", "new"):
        texts = (draw.choices(zoo_peer.WORDS.split(), k=draw.randint(20, 200)) for _ in range(16 * scale))
        zoo_peer.write(Path(f"{name}.jsonl"), [{"text": " ".join(words)} for words in texts])
    zoo_peer.write(Path("corpus/trait.jsonl"), zoo_peer.pairs("short", 16 * scale, draw.randrange(10**6)))
    size, both = f"{16 * scale} rows", "--model model --keep old.jsonl --data new.jsonl"
    trainer = {"Trainer": script("protect_peer.py", "model new.jsonl out")}
    losses = {"A `transformers` loop": peer("losses model model old.jsonl new.jsonl")}
    recipe = "--model model --rank 64 --batch-size 8"
    trl = {"TRL": script("zoo_peer.py", f"corpus out {recipe} --setting 8-eager")}
    return [
        Case("protect train", size, f"protect train {both} --out out"),
        Case("protect train --method none", size, f"protect train {both} --method none --out out", trainer),
        Case("protect score", size, "protect score --model model --keep old.jsonl --out out.npz"),
        Case("protect eval", size, f"protect eval {both} --base model", losses),
        Case("zoo train", f"{16 * scale} pairs", f"zoo train corpus {recipe} --out out", trl),
    ]


@scene("zoo gram", "zoo decompose")
def geometry(scale, draw):
    import zoo_geometry

    count = 16 * scale
    zoo_geometry.write_adapters(Path("zoo"), count, layers=1, seed=draw.randrange(10**6))
    zoo_geometry.write_matrix(Path(), 5 * count, seed=draw.randrange(10**6))
    return [
        Case(
            "zoo gram",
            f"{count} adapters, 7 modules",
            "zoo gram zoo --out out.npz",
            {"Row by row": peer("gram zoo")},
        ),
        Case("zoo decompose", f"{5 * count} adapters", "zoo decompose gram.npz --labels labels.csv"),
    ]


@scene("executor board")
def board(scale, draw):
    words = f"executor board --depth 8 --rows {1000 * scale} --seed {draw.randrange(10**6)} --out out.jsonl"
    return [Case("executor board", f"{1000 * scale:,} rows of 8 moves", words)]


@scene("executor train")
def executor(scale, draw):
    return [Case("executor train", "", "executor train --out out")]


@scene("executor eval", "executor trace")
def trained_executor(scale, draw):
    """A sixth of the default's updates is enough for the compiler to read a plain text."""
    nullarm("executor train --steps 400 --qualify 0 --out model")
    cases = []
    for depth, rows in ((8, 1000 * scale), (64, 100 * scale)):
        nullarm(
            f"executor board --depth {depth} --rows {rows} --seed {draw.randrange(10**6)} --out {depth}.jsonl"
        )
        cases.append(
            Case("executor eval", f"{rows:,} rows of {depth} moves", f"executor eval model {depth}.jsonl")
        )
    text = "Queue: ana, bo, cy. Push cy left by 2. Push ana right by 1. Who stands at place 2?"
    return [*cases, Case("executor trace", "", f"executor trace model {shlex.quote(text)}")]
