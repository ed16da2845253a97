"""PEFT LoRA adapters, from folders or the hub: which modules each changes, and by what s·B·A."""

import json
import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from nullarm.errors import InputError, RefusedError, some
from nullarm.record.hub import looks_like_a_name
from nullarm.study.rows.files import read_text
from nullarm.zoo.receipt import CONFIG, WEIGHTS, Receipt
from nullarm.zoo.shelf import base_name
from nullarm.zoo.tensors import PICKLED, Tensors, open_tensors

_FACTOR = re.compile(
    r"(?:base_model\.model\.)?(.+)\.lora_(?:embedding_)?([AB])(?:\.(?!bias$)[^.]+)?(?:\.weight)?"
)
# Options of PEFT's LoRA under which the change to a weight is something other than s·B·A.
_OTHER_KINDS = {
    "use_dora": "DoRA, which also rescales each row",
    "use_qalora": "QA-LoRA, which pools its inputs",
    "use_bdlora": "block-diagonal LoRA",
    "kasa_config": "KaSA, which also changes the base weights",
    "arrow_config": "a router over other adapters",
    "alora_invocation_tokens": "activated LoRA, which applies to some tokens only",
    "layer_replication": "LoRA on a model with repeated layers",
    "target_parameters": "LoRA on stacked parameters, such as experts",
}
_MOVES_THE_BASE = ("pissa", "olora", "corda", "astra", "loftq", "lora_ga")


class Config(BaseModel):
    """The part of `adapter_config.json` that decides the scale, with PEFT's defaults."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)
    base_model_name_or_path: str | None = None
    revision: str | None = None
    r: int = 8
    lora_alpha: float = 8
    use_rslora: bool | None = False
    rank_pattern: dict[re.Pattern[str], int] | None = None
    alpha_pattern: dict[re.Pattern[str], float] | None = None


@dataclass(frozen=True, slots=True)
class Update:
    """One module's s·B·A. `a` and `b` name its tensors."""

    a: str
    b: str
    rank: int
    shape: tuple[int, int]  # Outputs and inputs.
    scale: float


@dataclass(frozen=True)
class Saved:
    name: str
    place: str  # As the user would find it.
    base: str | None
    revision: str | None
    tensors: Tensors
    updates: dict[str, Update]  # By module.
    receipt: Receipt | None

    @classmethod
    def open(cls, folder: Path, place: str, lora_only: bool) -> "Saved":
        config, tensors = _config(folder / CONFIG, place), open_tensors(folder)
        factors: dict[str, dict[str, str]] = {}
        others = []
        for name in tensors.shapes:
            if match := _FACTOR.fullmatch(name):
                factors.setdefault(match[1], {})[match[2]] = name
            elif not name.endswith(".base_layer.weight"):  # PEFT's copy of an adapted embedding is frozen.
                others.append(name)
        if not factors:
            raise InputError(f"{place} holds no LoRA matrices. Save the adapter again.")
        if others and not lora_only:
            raise RefusedError(
                f"{place} also replaces {some(others, 3)} (`modules_to_save`, biases or embeddings), so its "
                "update is not B·A alone. To compare only the B·A part, add `--lora-only`."
            )
        # A model with a head wraps the same layers in `model` or `transformer`.
        updates = {
            re.sub(r"^((model|transformer)\.)+", "", module): _update(module, names, tensors, config, place)
            for module, names in factors.items()
        }
        base = base_name(config.base_model_name_or_path or "").rstrip("/") or None
        name = os.path.basename(os.path.abspath(place))
        return cls(name, place, base, config.revision, tensors, updates, Receipt.find(folder))


def locate(source: str | Path) -> Iterator[tuple[Path, str]]:
    """The folder and the place of each adapter meant: one folder, a folder of them, or a name on the hub."""
    path = Path(source)
    if path.is_file() and path.name in (CONFIG, WEIGHTS, PICKLED):
        path = path.parent
    if (path / CONFIG).is_file():
        yield path, str(path)
    elif inner := sorted(path.glob(f"[!.]*/{CONFIG}")):
        yield from ((file.parent, str(file.parent)) for file in inner)
    elif not path.exists() and looks_like_a_name(str(source).partition("@")[0], Path()):
        yield _download(str(source)), str(source)
    else:
        state = (
            f"has no {CONFIG}" if path.is_dir() else "is not a folder" if path.exists() else "does not exist"
        )
        raise InputError(f"{source} {state}. Give a PEFT adapter's folder, a folder of them, or a hub name.")


def _download(source: str) -> Path:
    from huggingface_hub import snapshot_download

    name, _, revision = source.partition("@")
    try:
        folder = Path(snapshot_download(name, revision=revision or None, allow_patterns=[CONFIG, WEIGHTS]))
        if (folder / CONFIG).is_file() and not (folder / WEIGHTS).is_file():
            snapshot_download(name, revision=folder.name, allow_patterns=[PICKLED])
    except Exception as error:  # The hub's, its HTTP client's and the disk's share no base.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"`{source}` is no folder, and the hub does not give it ({cause}). Check it."
        ) from None
    if not (folder / CONFIG).is_file():
        raise InputError(f"`{source}` on the hub has no {CONFIG}. Name a PEFT adapter, not a whole model.")
    return folder


def _config(path: Path, place: str) -> Config:
    try:
        given: dict[str, Any] = dict(json.loads(read_text(path, 10).lstrip("\ufeff")))
        kinds = [what for option, what in _OTHER_KINDS.items() if given.get(option)]
        if (kind := str(given.get("peft_type", "LORA"))).upper() != "LORA":
            kinds.append(f"an adapter of the kind {kind}")
        if kinds:
            raise RefusedError(f"{place} is {kinds[0]}, so its update is not B·A. Leave it out.")
        if (start := str(given.get("init_lora_weights"))).lower().startswith(_MOVES_THE_BASE):
            raise RefusedError(
                f"{place} began from {start}, which changes the base weights, so its update is not B·A. "
                "Save it with PEFT's `path_initial_model_for_weight_conversion`, or leave it out."
            )
        return Config.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(
            f"{path}: `{problem['loc'][0]}` is {problem['input']!r}. {problem['msg']}."
        ) from None
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a JSON object ({error}). Save the adapter again.") from None


def _for_module(patterns: dict[re.Pattern[str], Any] | None, module: str, default: float) -> float:
    """The first pattern that matches the end of the name counts, as in PEFT."""
    found = (v for key, v in (patterns or {}).items() if re.match(rf"(.*\.)?({key.pattern})$", module))
    return float(next(found, default))


def _update(module: str, names: dict[str, str], tensors: Tensors, config: Config, place: str) -> Update:
    if len(names) < 2:
        raise InputError(f"{place} has only one of A and B for `{module}`. Save the adapter again.")
    a, b = tensors.shapes[names["A"]], tensors.shapes[names["B"]]
    rank = int(_for_module(config.rank_pattern, module, config.r))
    if rank < 1 or a[:1] != (rank,) or math.prod(b[1:]) != rank or not math.prod(a + b):
        raise InputError(
            f"{place}: `{module}` has an A of shape {a} and a B of shape {b}, but {CONFIG} gives it "
            f"rank {rank}, so its scale is unknown. Restore the config that was saved with it."
        )
    alpha = _for_module(config.alpha_pattern, module, config.lora_alpha)
    scale = alpha / (math.sqrt(rank) if config.use_rslora else rank)
    return Update(names["A"], names["B"], rank, (b[0], math.prod(a[1:])), scale)
