"""A base, a compiler and an executor, put together."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from nullarm.errors import InputError, IntegrityError
from nullarm.executor.cells import LocatingExecutor, PreregisteredExecutor
from nullarm.executor.compilers import COMPILERS, Compiler
from nullarm.executor.gather import Parse, gather
from nullarm.executor.options import CompilerOptions, ExecutorOptions
from nullarm.executor.packet import Packet
from nullarm.executor.reader import Reader, Source
from nullarm.executor.retained import Memory, RetainedDecoder
from nullarm.executor.stored import Base, CompilerReceipt, ExecutorReceipt


def new_compiler(options: CompilerOptions, reader: Reader) -> Compiler:
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(options.seed)
        return COMPILERS[options.kind](reader.width, options.width, options.layers).to(reader.device)


def new_executor(options: ExecutorOptions, compiler: CompilerOptions, reader: Reader) -> nn.Module:
    if len({options.design == "locating", options.gather == "ordered", compiler.kind == "counting"}) > 1:
        raise InputError(
            "The design `locating`, the gather `ordered` and the compiler `counting` go only with one "
            "another, "
            f"and these are `{options.design}`, `{options.gather}` and `{compiler.kind}`."
        )
    executor: nn.Module
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(options.seed)
        if options.design == "locating":
            executor = LocatingExecutor(reader.width, options.width)
        elif options.design == "retained":
            executor = RetainedDecoder(reader.width, compiler.width, options.width)
        else:
            names = reader.width if options.gather == "lexical" else compiler.width
            executor = PreregisteredExecutor(
                names, compiler.width, options.width, tied=options.design == "tied"
            )
    return executor.to(reader.device)


def handed_over(options: ExecutorOptions, source: Source, parse: Parse) -> Packet | Memory:
    """What an executor is given. Only the source-retained arm gets more than a packet."""
    if options.design == "retained":
        return Memory(parse.memory_BTW.half(), source.embeddings_BTD.half(), parse.members_BPT.mT)
    return gather(options.gather, parse, source.embeddings_BTD)


@dataclass(frozen=True)
class Front:
    """The frozen base and a trained compiler."""

    reader: Reader
    compiler: Compiler
    receipt: CompilerReceipt

    @classmethod
    def load(cls, folder: Path, device: str = "auto", model: str | Path | None = None) -> "Front":
        receipt = CompilerReceipt.read(folder)
        base = Base.named(model) if model else receipt.model
        if not base.revision and not Path(base.name).is_dir():
            raise InputError(f"The base is no longer at {base.name}. Say where it is with `--model`.")
        reader = base.reader(receipt.options, device)
        for part, found in reader.hashes.items():
            if found != getattr(receipt, part):
                raise IntegrityError(
                    f"`{base.name}` is not the {part} that {folder} was trained on: "
                    f"its hash is {found[:12]}, "
                    f"not {getattr(receipt, part)[:12]}. "
                    f"Give a copy of `{receipt.model.name}` with `--model`."
                )
        compiler = new_compiler(receipt.options, reader)
        receipt.restore(folder, compiler)
        return cls(reader, compiler, receipt)


@dataclass(frozen=True)
class Model:
    front: Front
    executor: nn.Module
    receipt: ExecutorReceipt

    @classmethod
    def load(cls, folder: str | Path, device: str = "auto", model: str | Path | None = None) -> "Model":
        receipt = ExecutorReceipt.read(folder := Path(folder))
        front = Front.load(folder, device, model)
        if receipt.compiler != front.receipt.final:
            raise IntegrityError(
                f"The executor in {folder} was trained with another compiler. Restore that one."
            )
        executor = new_executor(receipt.options, front.receipt.options, front.reader)
        receipt.restore(folder, executor)
        return cls(front, executor, receipt)

    @property
    def parameters(self) -> dict[str, int]:
        compiler = self.front.receipt
        parts = {
            "base": compiler.base_parameters,
            "compiler": compiler.parameters,
            "executor": self.receipt.parameters,
        }
        return {**parts, "total": sum(parts.values())}
