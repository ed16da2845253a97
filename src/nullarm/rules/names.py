"""The names of facts, and the names by which settings and trainers know them."""

import functools
import re
from collections.abc import Iterable

from nullarm.probe.observation import Observation

KNOWN = (
    "accumulation", "autocast", "batch_size", "config", "data", "data.targets", "frozen", "init",
    "init.frozen", "lora.alpha", "lora.layers", "lora.rank", "lora.scale", "lora.targets", "loss.reduction",
    "loss.type", "loss.weights", "model.dropout", "model.dtype", "model.layers", "model.mode",
    "model.parameters", "optimizer.amsgrad", "optimizer.betas", "optimizer.changed", "optimizer.clip",
    "optimizer.eps", "optimizer.lr", "optimizer.momentum", "optimizer.nesterov", "optimizer.steps",
    "optimizer.type", "optimizer.weight_decay", "order", "processes", "reference", "schedule",
    "schedule.warmup", "tokens.longest", "tokens.supervised", "trainable", "trainable.parameters",
    "versions.python", "versions.torch", "frozen.later", "loss.options", "optimizer.restarted",
)  # fmt: skip

# Facts with no value that one could write down.
HASHES = frozenset({"init", "init.frozen", "order", "data", "data.targets", "reference", "config"})
# Facts that a seed may draw.
DRAWN = (HASHES - {"config"}) | {"tokens.longest", "tokens.supervised"}

# A setting with one of these names is an expectation about the fact.
ALIASES = {
    alias: fact
    for fact, aliases in {
        "optimizer.lr": "lr learning_rate peak_lr",
        "optimizer.weight_decay": "weight_decay wd",
        "optimizer.betas": "betas",
        "optimizer.type": "optimizer optim",
        "optimizer.steps": "steps max_steps num_steps n_steps train_steps",
        "optimizer.momentum": "momentum",
        "optimizer.clip": "clip grad_clip max_grad_norm",
        "schedule": "schedule scheduler lr_schedule lr_scheduler lr_scheduler_type",
        "schedule.warmup": "warmup warmup_steps",
        "batch_size": "batch_size bs train_batch_size per_device_train_batch_size",
        "accumulation": "accum grad_accum accumulation gradient_accumulation_steps",
        "model.dtype": "dtype precision",
        "model.dropout": "dropout lora_dropout",
        "lora.rank": "rank r lora_rank lora_r",
        "lora.alpha": "lora_alpha",
        "lora.scale": "lora_scale",
        "lora.targets": "targets target_modules lora_targets",
        "loss.type": "loss loss_type",
        "loss.weights": "loss_weights",
        "tokens.longest": "max_length max_len max_seq_length max_seq_len",
        "tokens.supervised": "completion_only completion_only_loss assistant_only_loss mask_prompt",
    }.items()
    for alias in aliases.split()
}

_MODEL = "model.parameters model.layers init init.frozen"
# A setting with one of these words in its name may change the facts. The first line that fits counts.
_WORDS = [
    (rf"(?:^|_)(?:{words})(?:_|$)", tuple(facts.split()))
    for words, facts in {
        "eval|test|val|valid|validation|log|logging|save": "",
        "(order|shuffle|sampler|loader)_seed": "order",
        "(init|model)_seed": "init init.frozen",
        "(data|split)_seed": "data",
        "^seed$": "init init.frozen order data",
        "warm_?up": "schedule.warmup",
        "sched|scheduler?|anneal|cosine|min_lr|lr_min|lr_decay|milestones|step_size|gamma": "schedule",
        "lr|learning_rate|layer_decay|layerwise_decay|llrd": "optimizer.lr",
        "weight_decay|wd|l2": "optimizer.weight_decay loss.type loss.weights",
        "decay": "optimizer.weight_decay schedule",
        "accum|accumulate|accumulation": "accumulation",
        "batch|bs|batchsize|micro": "batch_size",
        "epochs?|steps|iters|iterations|updates|patience|early_stop|early_stopping": "optimizer.steps",
        "optimi[sz]er|optim|opt": "optimizer.type optimizer.momentum optimizer.nesterov optimizer.amsgrad",
        "betas|beta_?[12]|b[12]": "optimizer.betas",
        "momentum|nesterov": "optimizer.momentum optimizer.nesterov",
        "clip|clipping|grad_norm|max_norm": "optimizer.clip",
        "dtype|precision|bf16|fp16|amp|autocast": "model.dtype autocast",
        "dropout": "model.dropout",
        "rank|^r$|lora_r": "lora.rank",
        "alpha": "lora.alpha",
        "^scale$|lora_scale": "lora.scale",
        "targets|target_modules|modules": "lora.targets",
        "^(use_)?(lora|peft|adapter)$": "lora.rank",
        "freeze|frozen|unfreeze|trainable": "trainable frozen.later optimizer.restarted",
        "loss_mask|mask_prompt|completion_only|assistant_only|train_on_prompt": "tokens.supervised",
        "loss|objective|criterion|smoothing|distill|kd|penalty|l1|aux": "loss.type loss.weights loss.options",
        "shuffle|order|sampler|curriculum": "order",
        "packing": "data tokens.longest batch_size optimizer.steps",
        "length|len|block_size": "data tokens.longest",
        "label_noise|noisy_labels|flip_labels": "data.targets",
        "data|dataset|corpus|rows|samples|examples|n_train|train_size|subset|fraction": "data",
        "noise|augment|augmentation|mixup": "data",
        "lora_layers|layers_to_transform": "lora.layers",
        "hidden|width|depth|layers|dim|heads|n_layer|n_embd|^size$": _MODEL,
        "arch|architecture|model|checkpoint|backbone|^base$": _MODEL,
        "init": "init",
        "activation|act": "model.layers",
        "drop_last": "order optimizer.steps",
        "nproc|processes|gpus|devices|world_size": "processes",
        "config|cfg": "config",
    }.items()
]

# A trainer's argument and the fact that shows what came of it.
TIED = {
    f"trainer.{argument}": fact
    for fact, arguments in {
        "optimizer.lr": "learning_rate",
        "optimizer.type": "optim optim_args",
        "optimizer.weight_decay": "weight_decay",
        "optimizer.betas": "adam_beta1 adam_beta2",
        "optimizer.eps": "adam_epsilon",
        "optimizer.steps": "num_train_epochs max_steps max_epochs limit_train_batches",
        "optimizer.clip": "max_grad_norm gradient_clip_val gradient_clip_algorithm",
        "schedule": "lr_scheduler_type lr_scheduler_kwargs",
        "schedule.warmup": "warmup_steps warmup_ratio",
        "batch_size": "per_device_train_batch_size",
        "accumulation": "gradient_accumulation_steps accumulate_grad_batches",
        "autocast": "bf16 fp16 precision",
        "model.dtype": "model_init_kwargs",
        "loss.type": "loss_type label_smoothing_factor",
        "loss.weights": "loss_weights",
        "data": "max_length packing padding_free truncation_mode dataset_text_field",
        "order": "train_sampling_strategy shuffle_dataset",
        "tokens.supervised": "completion_only_loss assistant_only_loss",
    }.items()
    for argument in arguments.split()
}


@functools.cache
def spelled(setting: str) -> str:
    """`learningRate`, `learning-rate` and `train.learning_rate` as `learning_rate`."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", setting).lower().replace("-", "_")
    return name if name in KNOWN else name.removeprefix("train.").replace(".", "_")


@functools.cache
def changed_by(setting: str, switch: bool = False) -> tuple[str, ...]:
    """The facts that a setting may change, going by its name.

    A `switch` is true or false. Only its whole name counts: `shuffle` says what it does, `late_seed` not.
    """
    name = spelled(setting)
    bare = re.sub(r"^(use|with|do|no)_|(?<=freeze)_.*", "", name)
    fits = (
        facts for words, facts in _WORDS if (re.fullmatch(words, bare) if switch else re.search(words, name))
    )
    own = (setting, f"trainer.{name}", f"optimizer.{name}", ALIASES.get(name), TIED.get(f"trainer.{name}"))
    return tuple(dict.fromkeys(filter(None, (*next(fits, ()), *own))))


def canonical(name: str, observation: Observation) -> str:
    """The fact meant by a name in `expect` or `varies`, where an alias will do."""
    return name if name in observation.facts or is_known(name) else ALIASES.get(name, name)


def covers(name: str, fact: str) -> bool:
    """`optimizer` covers `optimizer.lr`, and itself."""
    return fact == name or fact.startswith(name + ".")


def covered(fact: str, names: Iterable[str]) -> bool:
    return any(covers(name, fact) for name in names)


@functools.cache
def is_known(name: str) -> bool:
    return any(covers(name, fact) for fact in (*KNOWN, *TIED))


def why_unobserved(fact: str, observation: Observation) -> str | None:
    reasons = observation.unobserved
    return next((why for name, why in reasons.items() if covers(name, fact)), reasons.get("training"))
