"""The frozen base: text in, token ids, input embeddings and contextual states out."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nullarm.errors import InputError
from nullarm.executor.rows import Span
from nullarm.lm import Compute, load
from nullarm.record.files import Hasher, sha256

_WORD = re.compile(r"[\w\u0300-\u036f]+|\S")
_BATCH_TOKENS = 8192
MAX_TOKENS = 65_536  # In one text.


@dataclass(frozen=True)
class Tokens:
    ids: list[int]
    spans: list[Span]  # The word that each is part of.


class Source(NamedTuple):
    """B texts, padded to T tokens. None of this crosses the deletion boundary."""

    ids_BT: Tensor
    mask_BT: Tensor
    starts_BT: Tensor  # The character at which each token's word starts. Negative on padding.
    states_BTD: Tensor  # In 16 bits, so that a whole board's can be kept.
    table_VD: Tensor

    @property
    def embeddings_BTD(self) -> Tensor:
        return nn.functional.embedding(self.ids_BT, self.table_VD)


class _EnoughError(Exception):
    """Ends the base's forward pass at the block that is read."""


class Reader:
    """Reads the base after `block` blocks, in windows of `window` tokens that overlap by a quarter.

    So a state depends on no position beyond `window`, however long the text is. Words are lower-cased and
    tokenised one by one, so that a name has the same tokens wherever it stands.
    """

    def __init__(self, folder: Path, block: int, window: int, device: str = "auto") -> None:
        lm = load(folder, Compute(device=device, precision="fp32"))
        self.folder, self.lm, self.window = folder, lm, min(window, lm.context)
        self.table_VD: Tensor = lm.model.get_input_embeddings().weight.detach().float()
        self.device = lm.device
        count = lm.model.config.num_hidden_layers
        if block > count:
            raise InputError(f"`block` cannot be {block}: the base has {count} blocks.")
        stacks = (
            each for each in lm.model.modules() if isinstance(each, nn.ModuleList) and len(each) == count
        )
        self._last = next(stacks)[block - 1]
        self._word = lru_cache(maxsize=2**17)(self._encode)

    @property
    def width(self) -> int:
        return self.table_VD.shape[1]

    @cached_property
    def hashes(self) -> dict[str, str]:
        """Of the base's weight files, and of what its tokenizer does."""
        vocabulary = sorted(self.lm.tokenizer.get_vocab().items())
        sample = self._encode("Tokenisation-1234-naïve")
        files = sorted(self.folder.glob("*.safetensors")) or sorted(self.folder.glob("*.bin"))
        return {
            "base": sha256(" ".join(map(Hasher().file, files)).encode()),
            "tokenizer": sha256(json.dumps([vocabulary, sample]).encode()),
        }

    def _encode(self, word: str) -> list[int]:
        folded = unicodedata.normalize("NFKC", word.encode(errors="replace").decode()).casefold()
        ids: list[int] = self.lm.tokenizer.encode(" " + folded, add_special_tokens=False, verbose=False)
        return ids

    def tokenize(self, text: str) -> Tokens:
        tokens = Tokens([], [])
        for word in _WORD.finditer(text):
            ids = self._word(word[0])
            tokens.ids.extend(ids)
            tokens.spans.extend([word.span()] * len(ids))
        if len(tokens.ids) > MAX_TOKENS:
            raise InputError(
                f"`{text[:40]}...` has {len(tokens.ids):,} tokens, and the most is {MAX_TOKENS:,}."
            )
        return tokens

    def read(self, texts: Sequence[Tokens]) -> Source:
        device = self.device
        lengths_B = torch.tensor([len(text.ids) for text in texts], device=device)
        longest = max(len(text.ids) for text in texts)
        ids_BT = torch.tensor([text.ids + [0] * (longest - len(text.ids)) for text in texts], device=device)
        mask_BT = torch.arange(longest, device=device) < lengths_B[:, None]
        starts = [[start for start, _ in text.spans] + [-1] * (longest - len(text.ids)) for text in texts]
        overlap = self.window // 4
        pieces = [self._states(ids_BT[:, : self.window])]
        for start in range(self.window, longest, self.window - overlap):
            pieces.append(
                self._states(ids_BT[:, start - overlap : start - overlap + self.window])[:, overlap:]
            )
        return Source(
            ids_BT, mask_BT, torch.tensor(starts, device=device), torch.cat(pieces, 1), self.table_VD
        )

    def batches(self, texts: Sequence[str]) -> Iterator[tuple[slice, Source]]:
        """The texts in consecutive stretches that are small enough to read at once."""
        waiting: list[Tokens] = []
        longest = 0
        for index, text in enumerate(map(self.tokenize, texts)):
            if waiting and max(longest, len(text.ids)) * (len(waiting) + 1) > _BATCH_TOKENS:
                yield slice(index - len(waiting), index), self.read(waiting)
                waiting, longest = [], 0
            waiting.append(text)
            longest = max(longest, len(text.ids))
        yield slice(len(texts) - len(waiting), len(texts)), self.read(waiting)

    @torch.no_grad()
    def _states(self, ids_BT: Tensor) -> Tensor:
        found = []

        def stop(module: nn.Module, inputs: Any, output: Any) -> None:
            found.append(output[0] if isinstance(output, tuple) else output)
            raise _EnoughError

        try:
            with self._last.register_forward_hook(stop), self.lm.plain() as model:
                model.base_model(input_ids=ids_BT, use_cache=False)
        except _EnoughError:
            pass
        return nn.functional.layer_norm(found[0].float(), (self.width,)).half()


def fingerprint(tensors: Mapping[str, Tensor]) -> str:
    """A hash of the values, whatever their device and however wide the type that holds them."""
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().to("cpu", torch.float32).contiguous().numpy().data)
    return digest.hexdigest()
