"""Models in from a folder or the hub, and out again in a form that plain `transformers` loads."""

import ctypes
import platform
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import Field
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from nullarm.errors import InputError, WorkError, some
from nullarm.lm.config import Config
from nullarm.lm.model import LanguageModel


class Compute(Config):
    """Where and how the arithmetic is done."""

    device: str = "auto"
    precision: Literal["auto", "bf16", "mixed", "fp32"] = "auto"
    pass_tokens: int | None = Field(None, ge=1)  # Tokens in one forward pass; fewer need less memory.


def _device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = name.partition(":")
    if name != "cpu" and (kind != "cuda" or not (index or "0").isdigit()):
        raise InputError(f"`{name}` is not a supported device. Use `cpu`, `cuda` or `cuda:N`.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        found = torch.cuda.device_count()
        raise InputError(f"Device `{name}` was asked for, but torch sees {found} GPUs. Use `--device cpu`.")
    return torch.device(name)


def reuse_freed_memory() -> None:
    """glibc hands large freed blocks back to the kernel, and each step then pays to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, most_mappings = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(most_mappings, 0)


def _refuse_unsuitable(name: str, config: Any) -> None:
    if getattr(config, "quantization_config", None):
        raise InputError(f"`{name}` is quantised, and quantised weights cannot be trained. Use the original.")
    masked = any("MaskedLM" in kind for kind in config.architectures or [])
    if masked or config.is_encoder_decoder or config.model_type not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        raise InputError(f"`{name}` is a `{config.model_type}` model. Give a decoder-only language model.")


def load(name: str | Path, compute: Compute | None = None, longest: int = 512) -> LanguageModel:
    """A frozen model, ready for rows of up to `longest` tokens."""
    compute = compute or Compute()
    device = _device(compute.device)
    name = str(name)
    if (Path(name) / "adapter_config.json").exists():
        raise InputError(f"`{name}` is a PEFT adapter. Merge it (`merge_and_unload`) and give that model.")
    try:
        _refuse_unsuitable(name, AutoConfig.from_pretrained(name, trust_remote_code=False))
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        model, loaded = AutoModelForCausalLM.from_pretrained(
            name, dtype="auto", trust_remote_code=False, output_loading_info=True
        )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(
            f"Cannot load the model `{name}`: {str(error).strip().splitlines()[0]}\n"
            "Give a folder written by `save_pretrained`, with its tokenizer, or a model's name on the hub."
        ) from None
    if loaded["missing_keys"]:
        raise InputError(
            f"`{name}` lacks the weights {some(sorted(loaded['missing_keys']), 3)}. Save it whole."
        )
    if not tokenizer("a b", add_special_tokens=False)["input_ids"]:
        raise InputError(f"`{name}` has no tokenizer. Save one there with `tokenizer.save_pretrained`.")
    try:
        lm = LanguageModel(model.to(device), tokenizer)
        lm.accelerate(None if compute.precision == "auto" else compute.precision, longest)
    except torch.OutOfMemoryError:
        raise WorkError(f"`{name}` does not fit in the free memory of {device}. Use a larger GPU.") from None
    lm.pass_tokens = compute.pass_tokens or lm.pass_tokens
    if device.type == "cpu":
        reuse_freed_memory()
    return lm


def save(lm: LanguageModel, folder: Path) -> None:
    """Write the model and its tokenizer, in fp32: 16 bits would round much of a small update away."""
    copies: dict[int, torch.Tensor] = {}  # Tied weights must stay one tensor.
    state = {}
    for name, tensor in lm.model.state_dict().items():
        if tensor.data_ptr() not in copies:
            dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
            copies[tensor.data_ptr()] = tensor.to("cpu", dtype)
        state[name] = copies[tensor.data_ptr()]
    with lm.plain() as model:
        model.save_pretrained(folder, state_dict=state)
    lm.tokenizer.save_pretrained(folder)
