"""What watching costs: `python benchmarks/probe.py [step] [parts] [inside] [lm] [billion] [rules] [gpu]`.

All but `gpu` take CPU time of one thread, which other work on the machine disturbs less than the clock. The
watched and unwatched versions take turns, and the probe's final report is counted as part of its cost.
"""

import dataclasses
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

from nullarm import rules
from nullarm.probe import hooks
from nullarm.probe import process as probe
from nullarm.probe.merge import collect
from nullarm.probe.observation import Watch

os.environ |= {"OMP_NUM_THREADS": "1", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}


def scratch() -> Watch:
    return Watch(tempfile.mkdtemp(), os.getcwd(), tempfile.mkdtemp())


def forked(work: Callable[[], None], watched: bool, clock=time.process_time, warm=lambda: None) -> float:
    """Seconds of `work` in a fresh copy of this process, so that unwatched means unpatched."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        warm()
        watch, began = scratch(), clock()
        if watched:
            probe.start(watch)
        work()
        if watched:
            probe.finish()
            assert "order" in collect(watch).facts
        os.write(writer, str(clock() - began).encode())
        os._exit(0)
    os.close(writer)
    os.waitpid(child, 0)
    with os.fdopen(reader) as result:
        return float(result.read())


def compare(work: Callable[[], None], repeats: int, **timing) -> tuple[list[float], list[float]]:
    times: dict[bool, list[float]] = {False: [], True: []}
    for repeat in range(repeats):
        for watched in (False, True) if repeat % 2 else (True, False):
            times[watched].append(forked(work, watched, **timing))
    return times[False], times[True]


def tiny() -> Callable[[int], None]:
    import torch
    import torch._dynamo  # The first optimizer imports it.

    x, y = torch.randn(1024, 16), torch.randn(1024, 1)
    model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))
    optimizer = torch.optim.AdamW(model.parameters())

    def train(steps: int) -> None:
        for rows in torch.randint(1024, (steps, 16)):
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(x[rows]), y[rows]).backward()
            optimizer.step()

    return train


def step() -> None:
    train, steps = tiny(), 10_000
    plain, watched = compare(lambda: train(steps), 11)
    added = sorted((b - a) / steps * 1e6 for a, b in zip(plain, watched, strict=True))
    print(
        f"tiny step: {statistics.median(plain) / steps * 1e6:.0f} µs unwatched; watching adds a median of "
        f"{statistics.median(added):.1f} µs (quartiles {added[2]:.1f} and {added[-3]:.1f})"
    )


def parts() -> None:
    """Where a tiny step's microseconds go: each part of the probe is switched off in turn."""

    def work() -> None:
        train, steps = tiny(), 1024
        times: dict[str, list[float]] = defaultdict(list)

        def measure(label: str) -> None:
            began = time.process_time()
            train(steps)
            times[label].append((time.process_time() - began) / steps * 1e6)

        probe.start(scratch())
        training = hooks.live.training
        cuts = {
            "copying and hashing batches": patch.object(training.batches, "add", lambda *_: None),
            "reading the loss": patch.object(training.losses, "read", lambda _: []),
            "reading the optimizer": patch.multiple(training, before_step=id, after_step=id),
            "telling training from evaluation": patch.object(hooks.live, "training", None),
        }
        for _ in range(31):
            with ExitStack() as stack:
                for label, cut in cuts.items():
                    measure(label)
                    stack.enter_context(cut)
                measure("the rest")
        for label, following in itertools.pairwise([*cuts, "the rest"]):
            saved = statistics.median(a - b for a, b in zip(times[label], times[following], strict=True))
            print(f"  {label}: {saved:.1f} µs", flush=True)

    forked(work, watched=False)


def language_model() -> Callable[[], None]:
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import LlamaConfig, LlamaForCausalLM

    def work() -> None:
        torch.manual_seed(0)
        config = LlamaConfig(
            vocab_size=8192,
            hidden_size=256,
            intermediate_size=1024,
            num_hidden_layers=6,
            num_attention_heads=4,
        )
        model = get_peft_model(LlamaForCausalLM(config), LoraConfig(target_modules="all-linear"))
        optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-4)
        for ids in torch.randint(8192, (240, 4, 128)):
            optimizer.zero_grad()
            model(input_ids=ids, attention_mask=torch.ones_like(ids), labels=ids).loss.backward()
            optimizer.step()

    return work


def inside() -> None:
    """The time spent in the probe's own code, which noise cannot hide as it hides a difference of runs."""
    work, spent, depth = language_model(), 0.0, 0

    def timed(function: Callable[..., object]) -> Callable[..., object]:
        def call(*args: object) -> object:
            nonlocal spent, depth
            began, depth = time.process_time(), depth + 1
            try:
                return function(*args)
            finally:
                depth -= 1
                spent += 0 if depth else time.process_time() - began

        return call

    def watched() -> None:
        watch, began = scratch(), time.process_time()
        timed(probe.start)(watch)
        training = hooks.live.training
        for name in ("called", "peek", "before_backward", "after_backward", "before_step", "after_step"):
            setattr(training, name, timed(getattr(training, name)))
        training.weights._release = timed(training.weights._release)
        work()
        timed(probe.finish)()
        timed(collect)(watch)
        total = time.process_time() - began
        print(f"language model: {spent:.2f} s of {total:.1f} s in the probe, {spent / total:.2%}", flush=True)

    forked(watched, watched=False)


def lm() -> None:
    plain, watched = compare(language_model(), 3)
    shares = ", ".join(f"{b / a - 1:+.1%}" for a, b in zip(plain, watched, strict=True))
    print(f"language model: {statistics.median(plain):.1f} s unwatched; watched, pair by pair: {shares}")


def billion() -> None:
    import torch
    import torch._dynamo

    # 60 frozen layers of 4096 × 4096 in bfloat16, and a trained head: the shape of adapter training.
    layers = [torch.nn.Linear(4096, 4096, bias=False, device="meta", dtype=torch.bfloat16) for _ in range(60)]
    body = torch.nn.Sequential(*layers).to_empty(device="cpu").requires_grad_(False)
    for parameter in body.parameters():
        parameter.fill_(1 / 4096)

    def work() -> None:
        model = torch.nn.Sequential(body, torch.nn.Linear(4096, 1, dtype=torch.bfloat16))
        optimizer = torch.optim.AdamW(model[1].parameters())
        for batch in torch.randn(8, 1, 4096, dtype=torch.bfloat16):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()

    plain, watched = compare(work, 3)
    size = sum(parameter.numel() for parameter in body.parameters())
    added = statistics.median(watched) - statistics.median(plain)
    print(f"{size / 1e9:.2f} billion parameters: {added:.1f} s added")


def on_gpu() -> Callable[[int], None]:
    """LoRA training of a model with SmolLM2-135M's shape."""
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import LlamaConfig, LlamaForCausalLM

    def train(steps: int) -> None:
        with torch.device("cuda"):
            config = LlamaConfig(vocab_size=49152, hidden_size=576, intermediate_size=1536, **depth)
            model = get_peft_model(
                LlamaForCausalLM(config).bfloat16(), LoraConfig(target_modules="all-linear")
            )
            batches = torch.randint(49152, (steps, 8, 512))
        optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-4, fused=True)
        for ids in batches:
            optimizer.zero_grad()
            model(input_ids=ids, labels=ids, use_cache=False).loss.backward()
            optimizer.step()
        torch.cuda.synchronize()

    depth = {"num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3}
    return train


def gpu() -> None:
    """By the clock. Starting CUDA is left out."""
    train = on_gpu()
    plain, watched = compare(partial(train, 100), 2, clock=time.perf_counter, warm=partial(train, 2))
    pairs = ", ".join(f"{a:.2f} s and {b:.2f} s" for a, b in zip(plain, watched, strict=True))
    print(f"GPU, 100 steps, unwatched and watched: {pairs}")


def judge() -> None:
    watch = scratch()
    script = (
        "import torch; m = torch.nn.Linear(4, 1); o = torch.optim.AdamW(m.parameters())\n"
        "for x in torch.randn(8, 8, 4): o.zero_grad(); m(x).square().mean().backward(); o.step()"
    )
    subprocess.run([sys.executable, "-c", script], env=probe.environment(watch, os.environ), check=True)
    seen = collect(watch)
    for count in (50, 500):
        arms = [rules.Declared(f"arm{index}", range(20)) for index in range(count)]
        runs = []
        for index, arm in enumerate(arms):
            rate, decay = 1e-4 * (1 + index % 25), 0.01 * (1 + index // 25)
            for seed in arm.seeds:
                own = {
                    "optimizer.lr": rate,
                    "optimizer.weight_decay": decay,
                    "init": f"{seed}",
                    "order": f"{seed}",
                }
                run = dataclasses.replace(seen, facts=seen.facts | own, weights=f"{index}/{seed}")
                runs.append(
                    rules.Witnessed(arm.name, seed, run, settings={"lr": rate, "weight_decay": decay})
                )
        began = time.process_time()
        problems = rules.judge(arms, runs).problems
        seconds = time.process_time() - began
        print(f"rules: {len(runs)} runs of {count} arms in {seconds:.2f} s; {len(problems)} alarms")


if __name__ == "__main__":
    benchmarks = {
        "step": step,
        "parts": parts,
        "inside": inside,
        "lm": lm,
        "billion": billion,
        "rules": judge,
    }
    for name in sys.argv[1:] or benchmarks:
        (benchmarks | {"gpu": gpu})[name]()
