"""The tenth gate: whether a trained folder's receipts bind it to what it was really made from."""

from typing import get_type_hints

from nullarm.executor.compiling import training_board
from nullarm.executor.model import Model, new_compiler, new_executor
from nullarm.executor.options import ExecutorOptions
from nullarm.executor.reader import fingerprint
from nullarm.executor.stored import Data


def bindings(model: Model, arm: ExecutorOptions) -> dict[str, bool]:
    """Each thing that the receipts name, made or hashed afresh and compared. `arm` is what was registered.

    A base or weights with another hash do not get this far: `Model.load` refuses them.
    """
    front, executor, compiler = model.front, model.receipt, model.front.receipt
    board = Data().add(training_board(compiler.options))
    takes = [
        kind.__name__ for name, kind in get_type_hints(model.executor.forward).items() if name != "return"
    ]
    fresh = new_compiler(compiler.options, front.reader), new_executor(arm, compiler.options, front.reader)
    return {
        **{part: getattr(executor, part) == found for part, found in front.reader.hashes.items()},
        "compiler": executor.compiler == fingerprint(front.compiler.state_dict()) != compiler.initial,
        "report": executor.report == compiler.sha256,
        "data": executor.data == board,
        "initial": [compiler.initial, executor.initial] == [fingerprint(each.state_dict()) for each in fresh],
        "final": executor.final == fingerprint(model.executor.state_dict()) != executor.initial,
        "arm": executor.options == arm,
        "boundary": [executor.boundary] == takes == ["Memory" if arm.design == "retained" else "Packet"],
        "no_confirmation": not any(data.confirmation for data in (board, compiler.data, compiler.trial)),
    }
