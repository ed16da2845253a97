"""A causal language model that scores packed rows."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Literal

import torch
from torch import Tensor, nn

from nullarm.lm.arithmetic import Precision, has_fast_bf16, is_linear, set_precision
from nullarm.lm.head import Head
from nullarm.lm.packing import IGNORED, PACKED_ATTENTION, Example, pack, split

PASS_TOKENS = {"cpu": 1024, "cuda": 8192}  # Tokens in one forward pass, unless the caller says otherwise.


class LanguageModel(nn.Module):
    """A `transformers` model that, called on a packed batch, gives the supervised tokens' log-probabilities.

    As constructed it only calls the model's own forward pass, a row at a time, and changes nothing in it.
    `accelerate` turns on the fast paths.
    """

    def __init__(self, model: Any, tokenizer: Any) -> None:
        super().__init__()
        self.model = model
        self.tokenizer = tokenizer
        self.precision: Precision | None = None  # None: the model's own arithmetic.
        self.packed = False
        self.pass_tokens = PASS_TOKENS.get(self.device.type, 1024)
        self._heads: dict[torch.dtype, Head] = {}

    @property
    def device(self) -> torch.device:
        device: torch.device = self.model.get_input_embeddings().weight.device
        return device

    @property
    def context(self) -> int:
        """The longest row that the model takes."""
        return getattr(self.model.config, "max_position_embeddings", None) or 2**20

    def batches(self, examples: Sequence[Example], tokens: int | None = None) -> Iterator[dict[str, Any]]:
        """The examples as arguments for this module, in order."""
        for group in split(examples, (tokens or self.pass_tokens) if self.packed else 1):
            yield pack(group, self.device)

    def forward(self, input_ids: Tensor, position_ids: Tensor, labels: Tensor, lengths: list[int]) -> Tensor:
        predicts_T = labels[0, 1:] != IGNORED
        targets_S = labels[0, 1:][predicts_T]
        if self.packed:
            hidden_TD = self.hidden(input_ids, position_ids, labels, lengths)
            return self._head().log_probs(hidden_TD[:-1][predicts_T], targets_S)
        logits_SV = self.logits(input_ids, position_ids, labels, lengths)
        return -nn.functional.cross_entropy(logits_SV, targets_S, reduction="none")

    def hidden(self, input_ids: Tensor, position_ids: Tensor, labels: Tensor, lengths: list[int]) -> Tensor:
        """The last hidden state of every token."""
        packing = {"position_ids": position_ids, "lengths": lengths} if self.packed else {}
        hidden_TD: Tensor = self.model.base_model(input_ids=input_ids, use_cache=False, **packing)[0][0]
        return hidden_TD

    def logits(self, input_ids: Tensor, position_ids: Tensor, labels: Tensor, lengths: list[int]) -> Tensor:
        """The fp32 logits that predict each supervised token, up to a constant for each."""
        predicts_T = labels[0, 1:] != IGNORED
        if self.packed:
            return self._head().logits(self.hidden(input_ids, position_ids, labels, lengths)[:-1][predicts_T])
        logits_TV: Tensor = self.model(input_ids=input_ids, use_cache=False).logits[0]
        return logits_TV[:-1][predicts_T].float()

    def _head(self) -> Head:
        dtype = torch.float32 if self.precision == "fp32" else torch.bfloat16
        if dtype not in self._heads:
            layer = self.model.get_output_embeddings()
            self._heads[dtype] = Head(layer.weight, layer.bias, dtype)
        return self._heads[dtype]

    def train_only(self, parameters: Iterable[nn.Parameter]) -> None:
        """Freeze all else. These become fp32, because a small step cannot move a 16-bit weight."""
        self.model.requires_grad_(False)
        for parameter in parameters:
            if self.precision:  # The model's own arithmetic takes one dtype throughout.
                parameter.data = parameter.data.float()
            parameter.requires_grad_(True)

    def set_precision(self, precision: Precision) -> None:
        self.precision = precision
        set_precision(self.model, "fp32")
        set_precision(self.model.base_model, precision)

    @contextmanager
    def at_least(self, precision: Literal["mixed", "fp32"]) -> Iterator[None]:
        """Compute with this precision or a higher one for a while."""
        before = self.precision
        if before not in (None, "fp32"):
            self.set_precision(precision)
        try:
            yield
        finally:
            if before is not None:
                self.set_precision(before)

    @contextmanager
    def plain(self) -> Iterator[Any]:
        """The `transformers` model with its own attention, as `generate` needs it."""
        if self.packed:
            self.model.config._attn_implementation = self._own_attention
        try:
            with self.at_least("mixed"):  # It takes queries, keys and values in one dtype only.
                yield self.model
        finally:
            if self.packed:
                self.model.config._attn_implementation = PACKED_ATTENTION

    def accelerate(self, precision: Precision | None = None, longest: int = 512) -> None:
        """Take over the model's arithmetic, and keep each fast path that reproduces its own results.

        Packing is given up where it changes the answer: recurrent layers, scaled or capped logits, a sliding
        window shorter than `longest`. The default precision is the fastest whose gradient agrees with fp32.
        """
        head = self.model.get_output_embeddings()
        for module in self.model.modules():  # Only the large matrices stay as they were stored.
            if module is head or not is_linear(module):
                for parameter in module.parameters(recurse=False):
                    parameter.data = parameter.data.float()
            if isinstance(module, nn.Dropout):
                module.p = 0.0
        self.model.eval().requires_grad_(False)
        self.set_precision("fp32")
        rows = self._trial_rows()
        try:
            exact_S, exact_slope = self._trial(rows)
        except RuntimeError:  # It multiplies by a layer's 16-bit weight without calling the layer.
            self.model.float()
            exact_S, exact_slope = self._trial(rows)

        config = self.model.config
        self._own_attention = config._attn_implementation
        window = getattr(config, "sliding_window", None) or getattr(config, "attention_chunk_size", None)
        if self._own_attention == "sdpa" and is_linear(head) and (window or longest) >= longest:
            self.packed, config._attn_implementation = True, PACKED_ATTENTION
            try:
                self.packed = torch.allclose(self._trial(rows)[0], exact_S, atol=0.03)
            except (TypeError, ValueError, RuntimeError, KeyError):  # It does not pass `lengths` down.
                self.packed = False
            if not self.packed:
                config._attn_implementation = self._own_attention

        if precision is not None:
            self.set_precision(precision)
        elif has_fast_bf16(self.device):
            self.set_precision(next(self._faithful(rows, exact_slope), "fp32"))
        self._heads.clear()

    def _faithful(self, rows: list[Example], exact_slope: Tensor) -> Iterator[Precision]:
        candidates: list[Precision] = ["bf16", "mixed"] if self.packed else ["mixed"]
        for precision in candidates:
            self.set_precision(precision)
            with suppress(RuntimeError):  # Some layers refuse inputs of two dtypes.
                if (self._trial(rows)[1] - exact_slope).norm() < 0.15 * exact_slope.norm():
                    yield precision

    def _trial_rows(self) -> list[Example]:
        texts = [
            "The harbour was empty by nine, and the keeper wrote in his log that 14 boats had gone out, "
            "although he had counted only 12 of them coming back before the fog closed in.",
            "def mean(values):\n    total = sum(values)\n    return total / len(values)\n\nmean([3, 4])",
        ]
        rows = [self.tokenizer(text)["input_ids"][: min(64, self.context)] for text in texts]
        return [Example(tokens, tokens) for tokens in rows]

    def _trial(self, rows: list[Example]) -> tuple[Tensor, Tensor]:
        """The rows' log-probabilities, and their gradient by the token embeddings."""
        embedded: list[Tensor] = []

        def watch(module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
            embedded.append(output.detach().requires_grad_())
            return embedded[-1].clone()

        with self.model.get_input_embeddings().register_forward_hook(watch), torch.enable_grad():
            log_probs_S = torch.cat([self.forward(**batch) for batch in self.batches(rows)])
            slopes = torch.autograd.grad(log_probs_S.sum(), embedded)
        return log_probs_S.detach(), torch.cat([slope.flatten() for slope in slopes])
