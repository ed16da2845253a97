"""Adapters that are already trained: what may be kept, what may be reused, and what a control must match."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from nullarm.errors import InputError, IntegrityError, RefusedError, some
from nullarm.record.files import Hasher, walk
from nullarm.record.places import check_free, new_folder
from nullarm.zoo.receipt import RECEIPT, REFERENCE, WEIGHTS, Data, Receipt, Recipe, differences

SEEDS = ("seed", "order_seed")


def base_name(model: str) -> str:
    """A model's name on the hub, if this is the path of the hub's local copy."""
    cached = re.search(r"models--([^/]+)/snapshots/[^/]+/?$", model)
    return cached[1].replace("--", "/") if cached else model


@dataclass(frozen=True)
class Shelf:
    receipts: dict[Path, Receipt]  # By folder.

    @classmethod
    def of(cls, zoo: Path) -> "Shelf":
        """The adapters directly in a zoo's folder."""
        folders = sorted(path.parent for path in zoo.glob(f"[!.]*/{RECEIPT}"))
        return cls({folder: receipt for folder in folders if (receipt := Receipt.find(folder))})

    @classmethod
    def required(cls, root: Path) -> "Shelf":
        """The adapters at any depth."""
        files = walk(root) if root.is_dir() else ()
        folders = sorted(
            path.parent for name, path in files if re.fullmatch(rf"([^./][^/]*/)*{RECEIPT}", name)
        )
        if not (receipts := {folder: receipt for folder in folders if (receipt := Receipt.find(folder))}):
            raise InputError(f"{root} holds no adapter with a receipt. Give a folder that `zoo train` wrote.")
        return cls(receipts)

    def check_control(self, recipe: Recipe) -> None:
        for folder, receipt in self.receipts.items():
            if changes := differences(recipe.facts(), receipt.recipe.facts(), skip=SEEDS):
                raise RefusedError(
                    f"This control would not be trained as {folder} was: {some(changes)}. "
                    "Nothing was trained. Give it that zoo's options."
                )

    def resume(self, zoo: Path, recipe: Recipe, wanted: dict[str, Data]) -> dict[str, Receipt]:
        """The wanted adapters that are finished. One zoo has one recipe, and nothing in it is overwritten."""
        kept, lost = {}, []
        for folder, receipt in self.receipts.items():
            changes = differences(recipe.facts(), receipt.recipe.facts())
            data = wanted.get(folder.name)
            if data and data.tokens != receipt.data.tokens:
                changes.append(f"the pairs' hash is {data.sha256[:12]} against {receipt.data.sha256[:12]}")
            if changes:
                raise RefusedError(
                    f"This call differs from the one that trained {folder}: {some(changes)}. "
                    "Repeat that call to resume it, or choose another `--out`."
                )
            names = {path.name for path in folder.iterdir()}
            if data and WEIGHTS not in names and names <= {RECEIPT, *receipt.files}:
                lost.append(folder)
            elif data:
                self._verify(folder)
                kept[folder.name] = receipt
        for name in wanted.keys() - kept.keys() - {folder.name for folder in lost}:
            check_free(zoo / name)
        for folder in lost:  # Its weights were deleted, and all that is left is ours.
            shutil.rmtree(folder)
        return kept

    def reference(self, data: Data) -> Path | None:
        """The base model's log-probabilities of these very sequences. Call `check_control` first."""
        for folder, receipt in self.receipts.items():
            if receipt.data.sequences_sha256 == data.sequences_sha256 and (folder / REFERENCE).is_file():
                self._verify(folder, REFERENCE)
                return folder / REFERENCE
        return None

    def copy(self, trait: str, recipe: Recipe, data: Data, target: Path) -> Receipt | None:
        """Copy the adapter that training would only make again, if there is one."""
        for folder, receipt in self.receipts.items():
            if receipt.recipe == recipe and receipt.data.tokens == data.tokens:
                self._verify(folder)
                renamed = receipt.model_copy(
                    update={"trait": trait, "data": data, "reused_from": receipt.trait}
                )
                with new_folder(target) as draft:
                    for name in receipt.files:
                        if (folder / name).is_file():
                            shutil.copyfile(folder / name, draft / name)
                    renamed.write(draft)
                return renamed
        return None

    def _verify(self, folder: Path, only: str | None = None) -> None:
        for name, digest in self.receipts[folder].files.items():
            needed = name == only if only else name != REFERENCE
            if needed and Hasher().content(folder / name) != digest:
                raise IntegrityError(
                    f"{folder / name} is not the file that its receipt records. "
                    f"Restore it, or delete {folder} to have that adapter trained again."
                )
