"""Models and data sets on the Hugging Face hub, pinned to a commit."""

import functools
import re
from pathlib import Path

from nullarm.errors import InputError

_OTHER_RUNTIMES = ["*.h5", "*.msgpack", "*.ot", "*.onnx", "*.onnx_data", "*.gguf", "*.tflite", "coreml/*"]
_PICKLED_WEIGHTS = ["pytorch_model*.bin", "*.pth", "optimizer.pt"]


def locate(address: str) -> tuple[list[str], str, str] | None:
    """The kinds of repository that an address may be, its name and its revision. None for a path."""
    if match := re.fullmatch(r"hf://(model|dataset)s/([^@]+)@(.+)", address):
        return [match[1]], match[2], match[3]
    return None


def looks_like_a_name(path: str, root: Path) -> bool:
    """`EleutherAI/pythia-14m` does, where there is no folder `EleutherAI`. `data/train.jsonl` does not."""
    shaped = re.fullmatch(r"[A-Za-z0-9][\w.-]*/[\w.-]+", path) and not re.search(r"\.[a-z][a-z0-9]*$", path)
    return bool(shaped) and not (root / path.partition("/")[0]).exists()


@functools.cache
def download(address: str, pinned: str | None) -> Path:
    """The local snapshot, whose folder is named for its commit."""
    from huggingface_hub.utils.tqdm import disable_progress_bars

    kinds, name, revision = locate(address) or (["model", "dataset"], address, "main")
    causes = []
    for kind in kinds:
        try:
            with disable_progress_bars():
                return _snapshot(name, kind, pinned or revision)
        except Exception as error:  # The hub's, its HTTP client's and the disk's share no base.
            causes.append(str(error).strip().partition("\n")[0])
    raise InputError(
        f"`{name}` could not be fetched from the hub ({causes[0]}). Check its name and revision."
    )


def _snapshot(name: str, kind: str, revision: str) -> Path:
    """A model's weights come in one format: safetensors, where it has them."""
    from huggingface_hub import snapshot_download

    if kind == "dataset":
        return Path(snapshot_download(name, repo_type=kind, revision=revision))
    folder = Path(
        snapshot_download(name, revision=revision, ignore_patterns=_OTHER_RUNTIMES + _PICKLED_WEIGHTS)
    )
    if not any(folder.glob("*.safetensors")):
        snapshot_download(name, revision=folder.name, ignore_patterns=_OTHER_RUNTIMES)
    return folder
