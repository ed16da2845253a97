"""What is declared and shipped. `make test-install` installs it for real."""

import ast
import importlib
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from docs.manual import LEAVES
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "src"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
REQUIRED = PROJECT["dependencies"] + [each for extra in EXTRAS.keys() - {"dev"} for each in EXTRAS[extra]]

# As if only the engine were installed.
BARE = """
import sys
sys.modules.update(dict.fromkeys("torch transformers peft accelerate datasets ray submitit".split()))
from nullarm.cli import main
main()
"""


def canonical(requirement):
    return re.sub(r"[_.]", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def bare(lab, line):
    command = [sys.executable, "-c", BARE, *line.split()]
    return subprocess.run(command, cwd=lab.folder, capture_output=True, text=True)


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    files = [path for path in SOURCE.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    names = zipfile.ZipFile(wheel).namelist()
    assert {name for name in names if "dist-info" not in name} == {str(f.relative_to(SOURCE)) for f in files}
    assert any(name.endswith("/licenses/LICENSE") for name in names)


def test_the_dependencies_are_what_is_imported():
    modules = set()
    for path in SOURCE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module.partition(".")[0])
    homes = packages_distributions()
    modules -= {"nullarm", "pydantic_core", *sys.stdlib_module_names}
    imported = {canonical(home) for module in modules for home in homes[module]}
    assert imported - {"ruamel-yaml-clib"} == set(map(canonical, REQUIRED))


def test_every_dependency_has_a_lower_bound_and_a_pin():
    pinned = {canonical(line) for line in (ROOT / "constraints.txt").read_text().splitlines() if "==" in line}
    assert [each for each in REQUIRED if ">=" not in each] == []
    assert set(map(canonical, REQUIRED + EXTRAS["dev"])) <= pinned


def test_the_changelog_starts_at_this_version():
    assert re.search(r"(?m)^## (\S+)", (ROOT / "CHANGELOG.md").read_text())[1] == PROJECT["version"]


def test_help_imports_nothing_heavy():
    """That is what keeps it quick."""
    command = [sys.executable, "-X", "importtime", "-m", "nullarm", "--help"]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = set(re.findall(r"\| +(\w+)", ran.stderr))
    assert "typer" in imported
    assert imported & {"numpy", "pydantic", "rich", "ruamel", "scipy", "torch"} == set()


def test_without_torch_the_engine_judges_a_results_file(lab):
    lab.edit("study.yaml", "command: python train.py {seed} {shift} {out}", "results: rows.csv")
    lab.write("rows.csv", "arm,seed,loss\ncontrol,1,2.5\ncontrol,2,2.6\ntreated,1,1.5\ntreated,2,1.61\n")
    ran = bare(lab, "run study.yaml")
    assert (ran.returncode, ran.stdout.split()[:2]) == (0, ["shifted:", "supported"]), ran.stderr


@pytest.mark.parametrize(
    ("line", "extra"),
    [
        ("protect train --model M --data b --out tuned", "train"),
        ("protect score --model M --out scores.npz", "train"),
        ("protect eval --model M --data b", "train"),
        ("zoo train corpus --model M --out zoo", "train"),
        ("executor train --out model", "train"),
        ("executor eval model board.jsonl", "train"),
        ("run study.yaml --backend ray", "ray"),
        ("run study.yaml --backend slurm", "slurm"),
    ],
)
def test_without_its_extra_a_command_names_it(lab, line, extra):
    ran = bare(lab, line)
    assert (ran.returncode, f"`{extra}` extra" in ran.stderr) == (2, True), ran.stderr


def test_without_torch_the_methods_still_make_data(lab):
    assert bare(lab, "init new --from zoo").returncode == 0
    assert bare(lab, "zoo nulls new/corpus --out nulls").returncode == 0
    assert bare(lab, "executor board --depth 2 --rows 8 --seed 0 --out board.jsonl").returncode == 0


def test_the_benchmark_has_a_row_for_every_command(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    rows = [name for names in importlib.import_module("suite_cases").SCENES.values() for name in names]
    assert set(LEAVES) - {row.partition(" (")[0] for row in rows} == set()
