"""Reads a study and all that it refers to from disk, and writes nothing."""

import ast
import json
import os
import re
import secrets as randomness
from pathlib import Path

from nullarm.errors import InputError, nearest
from nullarm.record import hub, meaning
from nullarm.record.addresses import address_of, path_of
from nullarm.record.code import Code
from nullarm.record.files import manifest, sha256
from nullarm.record.frozen import Frozen, Rows, dump_rows, load_rows
from nullarm.record.history import History
from nullarm.record.secrets import redact
from nullarm.record.snapshot import Snapshot, copy_of
from nullarm.study import template
from nullarm.study.plan import Listing, Plan
from nullarm.study.schema import Input, Study
from nullarm.study.source import Place, Source
from nullarm.study.task import Task


class Freezer:
    """With `lenient`, a registered input that is not on this machine counts as unchanged."""

    def __init__(self, root: Path, source: Source, history: History, *, lenient: bool = False) -> None:
        self.root = root
        self.source = source
        self.history = history
        self.lenient = lenient
        self.previous = history.current.frozen if history.current else Frozen(name="", text="", meaning="")
        self.hasher = history.store.hasher

    def freeze(self, study: Study) -> Snapshot:
        listing = Listing(self._items(study), self._imported(study), self._drawn())
        frozen = Frozen(name=Path(self.source.name).name, text="", meaning="", listing=listing)
        snapshot = Snapshot(frozen, Plan(study, self.source, listing))
        said = study.model_dump(exclude={"resources", "pilot"}, exclude_defaults=True)
        said = template.map_texts(said, lambda text: redact(text, snapshot.secrets))
        frozen.meaning = sha256(json.dumps(said, sort_keys=True).encode())
        frozen.text = snapshot.add_copy(redact(self.source.text, snapshot.secrets).encode())
        if study.results is not None:
            self._freeze_rows(snapshot, study.results)
            return snapshot
        for _, value, place in snapshot.plan.inputs():
            self._freeze_input(snapshot, value, place)
        for task in (task for task in snapshot.plan.tasks if task.folders):
            for value in task.inputs.values():
                self._freeze_input(snapshot, value, task.place)
        self._check_seals(snapshot)
        self._freeze_code(snapshot)
        self._freeze_found(snapshot)
        return snapshot

    def _drawn(self) -> int:
        return self.previous.listing.drawn if self.history.current else randomness.randbits(31)

    def _on_hub(self, value: Input) -> bool:
        if value.path is None or value.address in self.previous.hub or hub.locate(value.address):
            return True
        return value.address not in self.previous.files and hub.looks_like_a_name(value.path, self.root)

    def _items(self, study: Study) -> dict[str, list[str]]:
        items = {}
        for name, step in study.steps.items():
            for axis, pattern in step.each.items():
                if isinstance(pattern, str):
                    items[pattern] = self._matches(study, pattern, ("steps", name, "each", axis))
        return items

    def _matches(self, study: Study, pattern: str, place: Place) -> list[str]:
        """What the `*` stands for in `{input}/*.jsonl`."""
        match = re.fullmatch(r"\{([\w.-]+)\}/((?:[^*]*/)?)([^*/]*)\*([^*/]*)", pattern)
        if match is None or match[1] not in study.inputs:
            raise self.source.error(
                place, 'give a list, or one `*` in an input folder: `"{corpus}/*.jsonl"`.'
            )
        value, before, after = study.inputs[match[1]], match[3], match[4]
        pinned = self.previous.files.get(value.address)
        base = path_of(value.address, self.root)
        if self._on_hub(value):
            base = hub.download(value.address, pinned)
        if self.lenient and not base.exists() and pattern in self.previous.listing.items:
            return self.previous.listing.items[pattern]
        names = sorted(
            path.name for path in (base / match[2]).glob(f"{before}*{after}") if path.name[0] != "."
        )
        if not names:
            raise self.source.error(place, f"nothing in {base} matches `{pattern}`.")
        return [name[len(before) : len(name) - len(after)] for name in names]

    def _imported(self, study: Study) -> dict[str, list[int]]:
        if study.results is None or (study.seeds and (study.arms or study.grid)):
            return {}
        named = [arm for endpoint in study.endpoints.values() for arm, _ in endpoint.reads()]
        rows = self._read_rows(study.results, set(), list(study.arms) or named)
        return self.previous.listing.imported if rows is None else {a: sorted(s) for a, s in rows.items()}

    def _read_rows(self, name: str, metrics: set[str], arms: list[str]) -> Rows | None:
        from nullarm.study.rows import read_rows

        path = path_of(name, self.root)
        return read_rows(path, metrics=metrics, arms=arms) if path.exists() else None

    def _freeze_rows(self, snapshot: Snapshot, name: str) -> None:
        metrics = {series.metric for _, series in snapshot.analysis.wanted}
        snapshot.rows = self._read_rows(name, metrics, list(snapshot.plan.arms))
        if snapshot.rows is None:
            if not snapshot.plan.arms or (self.previous.rows and not self.lenient):
                raise self._missing(("results",), name)
            snapshot.absent.append(name)
            if self.previous.rows:
                snapshot.rows = load_rows(self.history.store.copy(self.previous.rows))
        if snapshot.rows is not None:
            snapshot.frozen.rows = snapshot.add_copy(dump_rows(snapshot.rows))

    def _freeze_input(self, snapshot: Snapshot, value: Input, place: Place) -> None:
        frozen, address = snapshot.frozen, value.address
        path, before = path_of(address, self.root), self.previous.files.get(address)
        if address in frozen.files:
            return
        if self._on_hub(value):
            name = value.model or value.dataset or ""
            if name.startswith((".", "/", "~")):
                raise self.source.error(place, f"`{name}` is no name on the hub. Write `{{path: {name}}}`.")
            frozen.hub.append(address)
            try:
                frozen.files[address] = before or hub.download(address, None).name
            except InputError as error:
                local = f"there is no {path}, and " if value.path else ""
                raise self.source.error(place, f"{local}{error}") from None
        elif path.is_dir():
            if (store := self.history.store.folder).is_relative_to(path) and store.suffix != ".nullarm":
                raise self.source.error(place, f"the store {store} is inside this input. Keep them apart.")
            if not (hashes := self.hasher.folder(path)):
                raise self.source.error(place, f"the folder {path} holds no file.")
            frozen.files[address] = frozen.copies[address] = snapshot.add_copy(manifest(hashes))
        elif path.is_file():
            frozen.files[address] = self.hasher.file(path)
        elif self.lenient and before:
            frozen.files[address] = before
            snapshot.absent.append(address)
        else:
            raise self._missing(place, address)

    def _missing(self, place: Place, name: str) -> InputError:
        path = path_of(name, self.root)
        beside = os.listdir(path.parent) if path.parent.is_dir() else []
        remedy = nearest(path.name, beside, "Paths start from the study's folder.")
        return self.source.error(place, f"there is no file or folder {path}. {remedy}")

    def _check_seals(self, snapshot: Snapshot) -> None:
        local = [(n, v, p) for n, v, p in snapshot.plan.inputs() if v.address not in snapshot.frozen.hub]
        for name, sealed, place in (each for each in local if each[1].sealed):
            path = path_of(sealed.address, self.root).resolve()
            for other, value, _ in local:
                if not value.sealed and path.is_relative_to(path_of(value.address, self.root).resolve()):
                    raise self.source.error(
                        place, f"`{name}` is sealed, but the input `{other}` holds it. Move it."
                    )

    def _freeze_code(self, snapshot: Snapshot) -> None:
        tasks, frozen = snapshot.plan.tasks, snapshot.frozen
        search = (part for task in tasks for part in task.env.get("PYTHONPATH", "").split(os.pathsep))
        code = Code(self.root, [self.root / part for part in dict.fromkeys(search) if part])
        for task in {task.program: task for task in tasks}.values():
            self._check_program(task, code)
        for mention in dict.fromkeys(mention for task in tasks for mention in task.mentions):
            addresses = [address_of(path, self.root) for path in code.closure(mention)]
            if addresses := [address for address in addresses if address not in self.history.written]:
                frozen.closures[mention] = addresses
                for address in addresses:
                    self._freeze_file(snapshot, address)

    def _check_program(self, task: Task, code: Code) -> None:
        script, _, function = (task.function or "").rpartition(":")
        if not task.function:
            script = next((word for word in task.argv[:3] if re.fullmatch(r"[\w./-]+\.(py|sh)", word)), "")
        if not script.endswith((".py", ".sh")):
            return
        place = (*task.place, "function" if task.function else "command")
        if not (path := path_of(script, self.root)).is_file():
            raise self._missing(place, script)
        if function and (tree := code.tree(path)):
            bound = {getattr(node, key, None) for node in ast.walk(tree) for key in ("name", "asname", "id")}
            if function not in bound and "*" not in bound:
                defined = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
                raise self.source.error(place, f"{script} has no `{function}`. {nearest(function, defined)}")

    def _freeze_found(self, snapshot: Snapshot) -> None:
        """What earlier work turned out to read is held like what the study names."""
        for address, digest in self.history.found.items():
            if address in self.history.written or address in snapshot.frozen.files:
                continue
            if path_of(address, self.root).exists():
                self._freeze_file(snapshot, address)
            else:
                unchanged = self.previous.files.get(address, digest)
                snapshot.frozen.files[address] = "missing" if address.endswith(".py") else unchanged

    def _freeze_file(self, snapshot: Snapshot, address: str) -> None:
        if address not in snapshot.frozen.files:
            path = path_of(address, self.root)
            snapshot.frozen.files[address] = meaning.digest(path, self.hasher, exact=False) or "missing"
            if (copy := copy_of(path, snapshot.secrets)) is not None:
                snapshot.frozen.copies[address] = snapshot.add_copy(copy)
