import os

import pytest
from witness.forks import observe


@pytest.fixture
def study(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/rows.jsonl").write_text('{"a": 1}\n')
    return tmp_path


def test_inputs_are_known_through_links_and_other_files_by_their_place(study):
    for name in ("notes.txt", ".hidden", "s.nullarm/journal", "env/pyvenv.cfg", "env/x", "out/old", "unread"):
        (study / name).parent.mkdir(exist_ok=True)
        (study / name).write_text("")
    os.symlink("data/rows.jsonl", study / "link")
    (study / "helper.py").write_text("")
    code = """
        import sys
        sys.path.insert(0, ".")
        import helper
        for name in ("link", "notes.txt", ".hidden", "s.nullarm/journal", "env/x", "out/old"):
            open(name).close()
        open("result.csv", "w").close(), open("out/new", "w").close()
    """
    seen = observe(
        code, study, inputs={"other": str(study / "unread")}, withheld={"test": str(study / "data")}
    )
    assert (seen.opened, seen.read, seen.written) == (["test"], ["notes.txt"], ["result.csv"])
    assert "helper.py" in seen.imported


def test_a_file_that_datasets_serves_from_its_cache_was_read(study):
    code = "import datasets; datasets.Dataset.from_json('data/rows.jsonl', cache_dir='.cache')"
    inputs = {"train": str(study / "data/rows.jsonl")}
    assert [observe(code, study, inputs=inputs).opened for _ in range(2)] == [["train"], ["train"]]


def test_native_readers_are_seen(study):
    imports = "import pandas, pyarrow.parquet, safetensors.torch, torch\n"
    write = (
        "pandas.DataFrame({'a': [1]}).to_parquet('a'); safetensors.torch.save_file({'w': torch.ones(1)}, 'b')"
    )
    observe(imports + write, study, watched=False)
    inputs = {name: str(study / name) for name in "ab"}
    for code, name in [
        ("pyarrow.parquet.read_table('a')", "a"),
        ("pandas.read_parquet('a')", "a"),
        ("safetensors.torch.load_file('b')", "b"),
        ("safetensors.safe_open('b', 'pt')", "b"),
    ]:
        assert observe(imports + code, study, withheld=inputs).opened == [name]


def test_a_loader_worker_reports_what_it_reads_and_is_no_crash_when_killed(study):
    code = """
        import torch
        class Rows(torch.utils.data.Dataset):
            def __len__(self): return 64
            def __getitem__(self, index):
                return torch.tensor([len(open("data/rows.jsonl").read()), index]).float()
        model = torch.nn.Linear(2, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
        batches = iter(torch.utils.data.DataLoader(Rows(), 4, num_workers=1, multiprocessing_context="fork"))
        for _ in range(3):
            model(next(batches)).sum().backward()
            optimizer.step()
        batches._workers[0].terminate()
    """
    seen = observe(code, study, inputs={"train": str(study / "data")})
    assert (seen.opened, seen.crashed, seen.facts["optimizer.steps"]) == (["train"], None, 3)
