"""The batches that reached the model, as hashes of rows that ignore batching and padding.

A step only copies its batch, on the batch's own device. Copies are hashed many at a time, so that a GPU
is waited for once in hundreds of steps.
"""

import ctypes
import hashlib
import itertools
from array import array
from collections import Counter
from collections.abc import Sequence
from typing import Any

from .tensors import Tensor, feed, mix, multipliers, row_hashes, torch

IGNORED = -100
_WIDEST = 1024  # Wider rows of numbers, such as images, are sampled.
_HEAD = 32_768  # Rows kept in order, to tell a shuffle from a cycle.

# The inputs, any further inputs, the attention mask, the positions and the labels.
Batch = tuple[Tensor, tuple[Tensor, ...], Tensor | None, Tensor | None, Tensor | None]


def pick(args: tuple[Any, ...], kwargs: dict[str, Any], kind: type) -> Batch | None:
    """The data among a module's arguments. An activation of an earlier module is not data."""
    if len(args) == 1 and not kwargs and isinstance(args[0], kind):
        only: Tensor = args[0]
        return (only, (), None, None, None) if only.grad_fn is None and only.ndim else None
    if args and hasattr(args[0], "keys"):
        args, kwargs = args[1:], {**args[0], **kwargs}
    elif args and isinstance(args[0], (list, tuple)):
        args = (*args[0], *args[1:])
    named: dict[str, Tensor] = {key: item for key, item in kwargs.items() if isinstance(item, kind)}
    mask, positions = named.pop("attention_mask", None), named.pop("position_ids", None)
    labels = named.pop("labels", None)
    tensors: list[Tensor] = [item for item in args if isinstance(item, kind)]
    tensors += [named[key] for key in sorted(named, key=lambda key: (key != "input_ids", key))]
    tensors = [tensor for tensor in tensors if tensor.dim()]
    if not tensors or tensors[0].grad_fn is not None:
        return None
    first = tensors[0]
    if _is_tokens(first):
        mask, positions = (t if t is not None and t.shape == first.shape else None for t in (mask, positions))
        return (first, (), mask, positions if mask is None else None, labels)
    others = tuple(t for t in tensors[1:] if t.grad_fn is None and len(t) == len(first) and t.numel())
    return (first, others, None, None, labels)


def _is_tokens(tensor: Tensor) -> bool:
    return tensor.dim() == 2 and tensor.dtype in (torch().int64, torch().int32)


def _copy(tensor: Tensor) -> Tensor | bytes:
    """On the host, bytes: they are cheaper than a tensor to make, join and free."""
    if not tensor.is_cpu:
        return tensor.detach().clone()
    tensor = tensor.contiguous()
    if not (address := tensor.data_ptr()):
        raise TypeError("The tensor is a wrapper with no memory of its own.")
    return ctypes.string_at(address, tensor.nbytes)


def _narrow(tensor: Tensor) -> Tensor:
    if tensor.numel() <= _WIDEST * len(tensor) or _is_tokens(tensor):
        return tensor
    rows = tensor.detach().flatten(1)
    return rows[:, :: (rows.shape[1] // _WIDEST) | 1]


def _join(copies: Sequence[Any], dtype: Any, rows: int) -> Tensor:
    if isinstance(copies[0], bytes):
        return torch().frombuffer(bytearray().join(copies), dtype=dtype).view(rows, -1)
    return torch().cat([copy.flatten() for copy in copies]).cpu().view(rows, -1)


def _aligned(target: Tensor, inputs: Tensor) -> Tensor | None:
    """A loss function's flattened target with one row for each of the batch's, if that is how it was made."""
    rows = len(inputs)
    if _is_tokens(inputs) and target.numel() in (inputs.numel(), inputs.numel() - rows):
        return target.reshape(rows, -1)
    return None


class _Tally:
    """How often each hash was met, in memory that grows with the distinct ones."""

    def __init__(self) -> None:
        self.values: list[Tensor] = []
        self.counts: list[Tensor] = []
        self.room = 1 << 20

    def add(self, hashes: Tensor) -> None:
        self.values.append(hashes)
        self.counts.append(torch().ones_like(hashes))
        self.room -= len(hashes)
        if self.room < 0:
            self.room = max(1 << 20, len(self.compact()[0]))

    def compact(self) -> tuple[Tensor, Tensor]:
        values, index = torch().cat(self.values).unique(return_inverse=True)
        counts = torch().zeros_like(values).index_add_(0, index, torch().cat(self.counts))
        self.values, self.counts = [values], [counts]
        return values, counts


class Batches:
    def __init__(self) -> None:
        self.pending: list[tuple[Any, ...]] = []
        self.elements = 0
        self.count = 0
        self.sizes = array("q")  # The examples in each batch that was hashed; a packed row holds several.
        self.ends = array("q")  # The count of batches at each update.
        self.packed = False
        self.order = hashlib.sha256()
        self.head: list[int] = []
        self.rows, self.pairs = _Tally(), _Tally()
        self.targeted = True
        self.dtypes: set[str] = set()
        self.lengths: Counter[int] = Counter()
        self.tokens: Counter[str] = Counter()

    def add(self, batch: Batch, target: Tensor | None, ignored: int, pad: int) -> None:
        inputs, others, mask, positions, labels = batch
        shape = inputs.shape
        rows = shape[0]
        if labels is not None:
            target, ignored = labels, IGNORED
        if target is not None and not (target.ndim and target.shape[0] == rows):
            target = _aligned(target, inputs)
        layout: list[Any] = [ignored, pad, len(shape) == 2]
        copies = []
        for tensor in (inputs, target, mask, positions, *others) if shape.numel() else ():
            if tensor is None:
                layout.append(None)
                continue
            width = tensor.numel() // rows
            if width > _WIDEST:
                tensor = _narrow(tensor)
                width = tensor.numel() // rows
            layout.append((tensor.dtype, width, tensor.is_cpu))
            copies.append(_copy(tensor))
        if not copies:
            return
        if not self.pending or self.pending[-1][0] != layout:
            self.pending.append((layout, [], []))
        _, sizes, batches = self.pending[-1]
        sizes.append(rows)
        batches += copies  # Flat, so that the garbage collector has nothing to visit.
        self.count += 1
        self.elements += rows * layout[3][1]
        if self.elements > (1 << 17 if layout[3][2] else 1 << 24) or not self.count % 512:
            self.flush()

    def flush(self) -> None:
        pending, self.pending, self.elements = self.pending, [], 0
        for (ignored, pad, matrix, *kinds), sizes, batches in pending:
            count = len(batches) // len(sizes)
            columns = (batches[index::count] for index in range(count))
            inputs, target, mask, positions, *others = (
                kind and _join(next(columns), kind[0], sum(sizes)) for kind in kinds
            )
            if matrix and _is_tokens(inputs):
                rows, targets = self._sequences(inputs, target, mask, positions, sizes, ignored, pad)
            else:
                rows, targets = self._numbers(inputs, others), None if target is None else row_hashes(target)
            if len(rows) > len(inputs):
                self.packed = True
                sizes = [int(part.sum()) for part in _starts(positions).split(sizes)]
            self.sizes.extend(sizes)
            feed(self.order.update, rows)
            self.head += rows[: max(0, _HEAD - len(self.head))].tolist()
            self.rows.add(rows)
            self.targeted = self.targeted and targets is not None
            if targets is not None and self.targeted:
                self.pairs.add(mix(rows + 3 * targets))

    def _numbers(self, inputs: Tensor, others: list[Tensor]) -> Tensor:
        self.dtypes.add(str(inputs.dtype))
        rows = row_hashes(inputs)
        for other in others:
            rows = mix(rows) + row_hashes(other)
        return rows

    def _sequences(
        self,
        ids: Tensor,
        target: Tensor | None,
        mask: Tensor | None,
        positions: Tensor | None,
        sizes: list[int],
        ignored: int,
        pad: int,
    ) -> tuple[Tensor, Tensor | None]:
        lib, width = torch(), ids.shape[1]
        labels = None
        if target is not None and _is_tokens(target) and target.shape[1] in (width, width - 1) and width > 2:
            labels = lib.nn.functional.pad(target, (width - target.shape[1], 0), value=ignored)
        if mask is not None:
            real = mask != 0
        elif positions is not None:
            real = lib.ones_like(ids, dtype=lib.bool)
        else:
            real = _up_to_last(ids != pad)
            if labels is not None:
                labelled = _up_to_last(labels != ignored)
                real &= labelled | ~labelled[:, :1]
        if positions is None or (target is not None and labels is None):
            place = (real.cumsum(1) - 1).clamp_(min=0)
            owner = lib.arange(len(ids), device="cpu")[:, None].expand_as(ids)
        else:
            place = positions.long()
            owner = _starts(positions).flatten().cumsum(0) - 1
        owner = owner.flatten()
        weights = multipliers(int(place.max()) + 1)[place]

        def total(values: Tensor) -> Tensor:
            return owner.new_zeros(int(owner[-1]) + 1).index_add_(0, owner, values.long().flatten())

        lengths = total(real)
        self.lengths.update(lengths.tolist())
        rows = mix(total((ids + 1) * weights * real))
        if labels is None:
            if target is not None and _is_tokens(target):
                target = (target + 1) * (target != ignored)
            return rows, None if target is None else row_hashes(target)
        supervised = (labels != ignored) & real
        self.tokens["batches"] += len(sizes)
        self.tokens["empty batches"] += sum(not part.any() for part in supervised.split(sizes))
        self.tokens["rows"] += len(rows)
        self.tokens["empty rows"] += int((total(supervised) == 0).sum())
        supervised &= place > 0  # Nothing predicts a first token, however its label is written.
        self.tokens["supervised"] += int(supervised.sum())
        self.tokens["predicted"] += int((lengths - 1).clamp_(min=0).sum())
        return rows, mix(total((labels + 1) * weights * supervised))

    def update_sizes(self, update: int) -> list[int]:
        """The examples in each batch of one update, once they are hashed."""
        return self.sizes[self.ends[update - 1] if update else 0 : self.ends[update]].tolist()

    def report(self, stem: str) -> dict[str, Any]:
        """A summary. The distinct rows go to files beside it, so that those of all ranks can be united."""
        self.flush()
        values, counts = self.rows.compact()
        columns = {"rows": values, "counts": counts}
        if self.targeted:
            columns["pairs"] = self.pairs.compact()[0]
        for name, column in columns.items():
            with open(f"{stem}.{name}", "wb") as file:
                feed(file.write, column)
        return {
            "order": hashlib.sha256(self.order.digest() + self.sizes.tobytes()).hexdigest()[:16],
            "first": self.head[: self.sizes[0]],
            "sizes": sorted(set(self.sizes)),
            "updates": sorted({sum(self.sizes[a:b]) for a, b in itertools.pairwise([0, *self.ends])}),
            "packed": self.packed,
            "targeted": self.targeted,
            "dtypes": sorted(self.dtypes),
            "lengths": sorted(self.lengths.items()),
            "tokens": dict(self.tokens),
        }


def _starts(positions: Tensor) -> Tensor:
    """In packed rows, a sequence starts wherever the positions do."""
    starts = positions == 0
    starts[:, 0] = True
    return starts


def _up_to_last(flags: Tensor) -> Tensor:
    return flags.flip(1).cumsum(1).flip(1) > 0
