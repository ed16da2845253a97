import json
import math

import pyarrow
import pyarrow.parquet
import pytest

from nullarm.errors import InputError
from nullarm.study.rows import read_rows

CLEAN = "arm,seed,loss\nplain,1,2.5\nplain,2,-0.25\nWide LoRA,1,1234.5\n"
EXPECTED = {"plain": {1: {"loss": 2.5}, 2: {"loss": -0.25}}, "Wide LoRA": {1: {"loss": 1234.5}}}
RECORDS = [{"arm": arm, "seed": seed, **row} for arm, runs in EXPECTED.items() for seed, row in runs.items()]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, name="rows.csv", metrics=("loss",), arms=("plain", "Wide LoRA")):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_rows(path, metrics=metrics, arms=arms)

    return read


def column(cells, separator=","):
    rows = [["arm", "seed", "loss"], *(["plain", str(i), f'"{cell}"'] for i, cell in enumerate(cells))]
    return "\n".join(separator.join(row) for row in rows)


SAVED = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "excel": "\ufeffsep=;\r\n" + SEMICOLONS.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "title": 'Results, by arm; 5" disks\n,,\n\n' + CLEAN,
    "empty rows and columns": "".join(f",{line},,\n,,,,,\n" for line in CLEAN.splitlines()),
    "case": CLEAN.upper(),
    "padding": CLEAN.replace(",", " ,\u00a0 "),
    "quotes": "\n".join(", ".join(f'"{cell}"' for cell in line.split(",")) for line in CLEAN.splitlines()),
    "full stop": CLEAN.replace("plain,1", "plain.,1"),
    "float seeds": CLEAN.replace(",1,", ",1.0,"),
    "minus sign": CLEAN.replace("-", "−"),
    "thousands": SEMICOLONS.replace("1234", "1.234"),
    "joined files": CLEAN.replace("Wide", "\ufeffarm,seed,loss\nWide"),
    "footer": CLEAN + "Total,4,1236.75\nExported on Monday\n",
    "tracker": CLEAN.replace("arm,seed,loss", "params.arm,params.seed,metrics.loss"),
    "other columns": CLEAN.replace("loss\n", "loss,note\n")
    .replace("2.5", '2.5,"a,\nb"')
    .replace("25", "25,7"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(read, form):
    assert read(SAVED[form]) == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(map(json.dumps, RECORDS)),
        "\ufeff" + "\r\n\r\n".join(json.dumps(record, indent=1) for record in RECORDS),
        json.dumps(RECORDS, indent=2),
        json.dumps([{key.upper(): str(value) for key, value in record.items()} for record in RECORDS]),
    ],
)
def test_json(read, text):
    assert read(text, "rows.jsonl") == EXPECTED


def test_nested_keys_in_json_and_parquet(read, tmp_path):
    records = [{"arm": "plain", "seed": 1, "eval": {"loss": 0.5, "n": 3}, "tags": ["x"], "done": True}]
    expected = {"plain": {1: {"eval.loss": 0.5, "eval.n": 3}}}
    assert read(json.dumps(records), "rows.json", metrics=["eval.loss"]) == expected
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), tmp_path / "rows.parquet")
    assert read_rows(tmp_path / "rows.parquet") == expected


@pytest.mark.parametrize(
    ("cells", "separator", "values"),
    [
        (["1.234", "2.345"], ",", [1.234, 2.345]),
        (["1.234", "2.345"], ";", [1.234, 2.345]),
        (["1,234", "2,345"], ";", [1.234, 2.345]),
        (["1,234", "0,5"], "\t", [1.234, 0.5]),
        (["1,234", "1,234,567"], ",", [1234, 1234567]),
        (["85%", "1E-3", "(2)", "1 000.5", "-inf"], ",", [0.85, 0.001, -2, 1000.5, -math.inf]),
        (["２．３４５"], ",", [2.345]),
    ],
)
def test_decimal_marks(read, cells, separator, values):
    assert [row["loss"] for row in read(column(cells, separator))["plain"].values()] == values


def test_empty_cells_are_absent_and_nan_is_kept(read):
    runs = read(column(["", "NaN"]))["plain"]
    assert runs[0] == {}
    assert math.isnan(runs[1]["loss"])


def test_names_that_differ_only_in_case_or_look_like_numbers(read):
    rows = read("arm;seed;k;K\na;1;1;2\nA;1;3;4\n0,001;1;5;6", metrics=["k", "K"], arms=["a", "A", "1e-3"])
    assert rows == {"a": {1: {"k": 1, "K": 2}}, "A": {1: {"k": 3, "K": 4}}, "1e-3": {1: {"k": 5, "K": 6}}}


def test_a_long_seed_keeps_its_digits(read):
    assert list(read(f"arm,seed,loss\nplain,{2**63 - 1},1")["plain"]) == [2**63 - 1]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (column(["1,234", "2,345"]), "r.csv", r"line 2: column `loss` holds `1,234`, which could be"),
        (column(["1.5", "1,234"], ";"), "r.csv", "line 3.*could be"),
        (column(["1", "n/a"]), "r.csv", "line 3: column `loss` holds `n/a`, which is not a number"),
        (column(["10²"]), "r.csv", "not a number"),
        (CLEAN + "PLAIN,1.0,3\n", "r.csv", r"plain at seed 1 \(lines 2, 5\)"),
        (CLEAN + "plain,3,2,5\n", "r.csv", "line 5.*more cells"),
        (CLEAN + "plain,1.5,3\n", "r.csv", "line 5.*whole number"),
        (CLEAN + ",3,3\n", "r.csv", "line 5.*`arm` cell is empty"),
        (CLEAN.replace("2.5", '"2.5'), "r.csv", "line 2: a quote"),
        (CLEAN.replace("loss", "los"), "r.csv", "no column `loss`. Did you mean `los`"),
        ("arm,seed,loss,Loss\nplain,1,1,2", "r.csv", "two columns"),
        ("name,loss\nx,1", "r.csv", "no header row"),
        ("arm,seed,loss\n", "r.csv", "no rows"),
        ("", "r.csv", "is empty"),
        (CLEAN.encode("utf-16"), "r.csv", "not UTF-8"),
        (CLEAN.encode("utf-16-le"), "r.csv", "not UTF-8"),
        (b"PK", "r.xlsx", "workbook"),
        (CLEAN, "r.parquet", "cannot be read as Parquet"),
        ('{"arm": "plain", "seed": 1, "loss": 1}\n{"arm": "pl', "r.jsonl", "line 2.*not valid JSON"),
        ('[{"arm": "plain", "seed": 1, "loss": 1},', "r.json", "not closed"),
        ('{"arm": "plain", "seed": 1, "loss": 1, "loss": 2}', "r.jsonl", "appears twice"),
        ('{"arm": "plain", "seed": 1, "loss": true}', "r.jsonl", "not a number"),
    ],
)
def test_bad_files_are_named_with_their_cause(read, content, name, message):
    with pytest.raises(InputError, match=message):
        read(content, name)


def test_limits_and_missing_files(read, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="does not exist"):
        read_rows(tmp_path / "absent.csv")
    monkeypatch.setattr("nullarm.study.rows.sheets.MAX_ROWS", 2)
    with pytest.raises(InputError, match="more than 2 rows"):
        read(CLEAN)
    monkeypatch.setattr("nullarm.study.rows.sheets.MAX_MEGABYTES", 0)
    with pytest.raises(InputError, match="the limit is 0 MB"):
        read(CLEAN)
