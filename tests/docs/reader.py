"""Someone who follows a page: saves its files, types its commands and compares what they print."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from docs.manual import words

from nullarm.cli import main

# These install software, need a cluster, a GPU or the hub's data sets, are benchmarks, or are options alone.
NOT_RUN = re.compile(
    r"--|(make|pip|ray|sbatch|ssh) |\S*(python )?(benchmarks|scripts)/|python \S*fetch\.py"
    r"|.*(--backend|source-size\.yaml)"
)
_CLUSTER = re.compile(r"backend=|\bray\b")
_HUB_MODEL = re.compile(r"\{model: (EleutherAI|HuggingFaceTB)/[\w.-]+\}|(EleutherAI|HuggingFaceTB)/[\w.-]+")
_LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


class Reader:
    """`model` stands in for every model on the hub, and `smaller` adds flags to commands that take long."""

    def __init__(self, capfd, model=None, smaller=None, names=None):
        self.capfd, self.model, self.smaller, self.names = capfd, model, smaller or {}, names or {}

    def follow(self, block):
        if block.title:
            save(block)
        elif block.language == "python" and not _CLUSTER.search(block.text):
            exec(compile(self.local(block.text), block.place, "exec"), self.names)
        for line, shown in block.commands():
            if not NOT_RUN.match(line):
                status, printed = self.type(self.local(line))
                refused = re.search(r"\bvoid\b|^Refused", shown)
                assert status == (3 if refused else 0), f"{block.place}: {line}\n{printed}"
                assert not shown or alike(shown, printed), f"{block.place}: {line}\n{printed}"

    def local(self, text):
        return _HUB_MODEL.sub(str(self.model), text) if self.model else text

    def type(self, line):
        """The exit code and the output. nullarm runs in this process, which has imported torch already."""
        self.capfd.readouterr()
        typed = words(os.path.expandvars(line))
        if typed[0] != "nullarm" or {">", "|"} & set(typed):
            status = subprocess.run(["bash", "-o", "pipefail", "-c", line]).returncode
        else:
            with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
                patch.setattr(sys, "argv", [*typed, *self.smaller.get(" ".join(typed[1:3]), ())])
                main()
            status = stop.value.code
        if typed[:2] == ["nullarm", "init"]:
            for study in Path(typed[2]).glob("*.yaml"):
                study.write_text(self.local(study.read_text()))
        out, err = self.capfd.readouterr()
        return status, re.sub(r"(?m)^\[\d+/\d+\].*\n", "", err) + out


def save(block):
    path = Path(block.title)
    path.parent.mkdir(parents=True, exist_ok=True)
    if block.language != "diff":
        path.write_text(block.text)
        return
    lines = block.text.splitlines(keepends=True)
    old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
    assert path.read_text().count(old) == 1, block.place
    path.write_text(path.read_text().replace(old, new))


def alike(shown, printed):
    """`...` stands for any text. Figures of three decimals or more may differ on other hardware."""
    shown, printed = (re.sub(r"\d+\.\d{3,}", "FIGURE", text) for text in (shown, printed))
    return doctest.OutputChecker().check_output(shown, printed, _LOOSELY)
