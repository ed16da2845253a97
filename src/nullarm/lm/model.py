"""A causal language model that scores packed rows."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Literal

import torch
from torch import Tensor, nn

from nullarm.lm.arithmetic import Precision, dtype_of, has_fast_bf16, is_linear, set_precision
from nullarm.lm.attention import FOREST_ATTENTION
from nullarm.lm.forest import Forest
from nullarm.lm.head import Head
from nullarm.lm.llama import Project, Stack
from nullarm.lm.packing import IGNORED, Example, pack, split
from nullarm.lm.projections import Projections


def _pass_tokens(model: Any, device: torch.device) -> int:
    """On a GPU, few passes are faster: as many tokens as fill about a quarter of its memory."""
    if device.type != "cuda":
        return 1024
    width, depth = (
        model.get_input_embeddings().weight.shape[1],
        getattr(model.config, "num_hidden_layers", 32),
    )
    fitting: int = torch.cuda.get_device_properties(device).total_memory // (4 * 32 * width * depth)
    return min(max(1 << fitting.bit_length() >> 1, 1024), 32768)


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
        self.stack: Stack | None = None
        self.pass_tokens = _pass_tokens(model, self.device)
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
        (predicts_S,) = (labels[0, 1:] != IGNORED).nonzero(as_tuple=True)
        targets_S = labels[0, 1:][predicts_S]
        if self.packed:
            hidden_TD = self.run(input_ids[0], position_ids[0], Forest.of_rows(lengths, self.device))
            return self.head().log_probs(hidden_TD.index_select(0, predicts_S), targets_S)
        logits_SV = self.logits(input_ids, position_ids, labels, lengths)
        return -nn.functional.cross_entropy(logits_SV, targets_S, reduction="none")

    def run(
        self, tokens_T: Tensor, positions_T: Tensor, forest: Forest, project: Project = Projections
    ) -> Tensor:
        """A packed model's last hidden states, by the fastest way. It is differentiable once.

        `project` does what the linear layers' own `forward` does, for a `stack`, which does not call them.
        """
        if self.stack and self.precision and self.stack.is_current():
            return self.stack.hidden(tokens_T, positions_T, forest, self.precision, project)
        return self._own_hidden(tokens_T[None], position_ids=positions_T[None], forest=forest)

    def _own_hidden(self, input_ids: Tensor, **packing: Any) -> Tensor:
        hidden_1TD: Tensor = self.model.base_model(input_ids=input_ids, use_cache=False, **packing)[0]
        return hidden_1TD.squeeze(0)

    def hidden(self, input_ids: Tensor, position_ids: Tensor, labels: Tensor, lengths: list[int]) -> Tensor:
        """The last hidden state of every token, by the model's own modules."""
        if not self.packed:
            return self._own_hidden(input_ids)
        return self._own_hidden(
            input_ids, position_ids=position_ids, forest=Forest.of_rows(lengths, self.device)
        )

    def logits(self, input_ids: Tensor, position_ids: Tensor, labels: Tensor, lengths: list[int]) -> Tensor:
        """The fp32 logits that predict each supervised token, up to a constant for each."""
        predicts_T = labels[0, 1:] != IGNORED
        if self.packed:
            return self.head().logits(self.hidden(input_ids, position_ids, labels, lengths)[:-1][predicts_T])
        logits_TV: Tensor = self.model(input_ids=input_ids, use_cache=False).logits[0]
        return logits_TV[:-1][predicts_T].float()

    def logits_by(self, tokens: int, **batch: Any) -> Iterator[Tensor]:
        """`logits`, for so many tokens at a time. A packed model never holds more."""
        if not self.packed:
            yield from self.logits(**batch).split(tokens)
            return
        hidden_SD = self.hidden(**batch)[:-1][batch["labels"][0, 1:] != IGNORED]
        yield from map(self.head().logits, hidden_SD.split(tokens))

    def head(self) -> Head:
        dtype = dtype_of("head", self.precision or "fp32")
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
                self.model.config._attn_implementation = FOREST_ATTENTION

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
            self.packed, config._attn_implementation = True, FOREST_ATTENTION
            try:
                self.packed = torch.allclose(self._trial(rows)[0], exact_S, atol=0.03)
            except (TypeError, ValueError, RuntimeError, KeyError):  # It does not pass `forest` down.
                self.packed = False
            if not self.packed:
                config._attn_implementation = self._own_attention
        self.stack = Stack.of(self.model) if self.packed else None
        if self.stack and (self._trial(rows)[1] - exact_slope).norm() > 1e-3 * exact_slope.norm():
            self.stack = None  # This version of `transformers` computes something else.
        if (
            self.stack and self.device.type == "cpu"
        ):  # It keeps fewer activations, and large passes are faster.
            self.pass_tokens = self.pass_tokens * 3 // 2

        if precision is not None:
            wanted: list[Precision] = [precision, "mixed", "fp32"]
            self.set_precision(precision if precision == "fp32" else next(self._working(wanted, rows))[0])
        elif has_fast_bf16(self.device):
            tried = self._working(["bf16", "mixed"] if self.packed else ["mixed"], rows)
            near = (each for each, slope in tried if (slope - exact_slope).norm() < 0.15 * exact_slope.norm())
            self.set_precision(next(near, "fp32"))
        self._heads.clear()

    def _working(
        self, candidates: list[Precision], rows: list[Example]
    ) -> Iterator[tuple[Precision, Tensor]]:
        """Those that the model can run at, each with its trial's gradient."""
        for precision in candidates:
            self.set_precision(precision)
            with suppress(RuntimeError):  # Some layers refuse inputs of two dtypes.
                yield precision, self._trial(rows)[1]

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
