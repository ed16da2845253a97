import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import rfc8785
from hypothesis import given
from hypothesis import strategies as st

from nullarm.errors import InputError, IntegrityError
from nullarm.record.files import sha256
from nullarm.record.journal import Journal

values = st.one_of(st.text(), st.integers(-(10**9), 10**9), st.floats(allow_nan=False, allow_infinity=False))
notes = st.lists(values, min_size=2, max_size=6)


@contextmanager
def written(items):
    with tempfile.TemporaryDirectory() as folder:
        journal = Journal(Path(folder))
        for item in items:
            journal.append("note", value=item)
        yield journal


@given(notes)
def test_it_reads_back_what_was_appended(items):
    with written(items) as journal:
        assert [entry["value"] for entry in Journal(journal.path.parent).entries] == items


@given(notes, st.data(), st.sampled_from(["path", "head"]))
def test_any_changed_byte_is_noticed(items, data, which):
    with written(items) as journal:
        path = getattr(journal, which)
        text = bytearray(path.read_bytes())
        text[data.draw(st.integers(0, len(text) - 1))] ^= data.draw(st.integers(1, 255))
        path.write_bytes(text)
        with pytest.raises(IntegrityError, match=r"journal\.jsonl"):
            Journal(path.parent)


@given(notes, st.data())
def test_lines_cannot_be_dropped_or_reordered(items, data):
    with written(items) as journal:
        lines = journal.path.read_bytes().splitlines(keepends=True)
        other = data.draw(st.lists(st.sampled_from(lines), unique=True).filter(lambda kept: kept != lines))
        journal.path.write_bytes(b"".join(other))
        with pytest.raises(IntegrityError):
            Journal(journal.path.parent)


@given(notes, st.data())
def test_a_crash_while_appending_loses_only_that_entry(items, data):
    with written(items) as journal:
        head, before = journal.head.read_bytes(), journal.path.read_bytes()
        journal.append("note", value="torn")
        whole = journal.path.read_bytes()
        cut = data.draw(st.integers(len(before), len(whole)))
        journal.path.write_bytes(whole[:cut])
        journal.head.write_bytes(head)
        Journal(journal.path.parent).append("note", value="next")
        found = [entry["value"] for entry in Journal(journal.path.parent).entries]
        assert found == [*items, *["torn"] * (cut == len(whole)), "next"]


@given(notes, st.data())
def test_a_counted_line_that_is_torn_is_made_whole_from_its_spare(items, data):
    with written(items) as journal:
        (journal.path.parent / ".local").mkdir()
        before = journal.path.read_bytes()
        journal.append("note", value="last")
        whole = journal.path.read_bytes()
        journal.path.write_bytes(whole[: data.draw(st.integers(len(before) + 1, len(whole) - 1))])
        Journal(journal.path.parent).append("note", value="next")
        assert journal.path.read_bytes().startswith(whole)
        assert [entry["value"] for entry in Journal(journal.path.parent).entries] == [*items, "last", "next"]

        journal.path.write_bytes(whole[:-1])  # The spare is now another line's.
        with pytest.raises(IntegrityError, match=r"not where head\.json says"):
            Journal(journal.path.parent)


def test_a_line_that_is_not_canonical_is_refused_although_its_hash_fits():
    with written([1, 2]) as journal:
        first, rest = journal.path.read_bytes().split(b"\n", 1)
        member = f',"hash":"{journal.entries[0]["hash"]}"'.encode()
        journal.path.write_bytes(first.replace(member, b"")[:-1] + member + b"}\n" + rest)
        with pytest.raises(IntegrityError, match="line 1"):
            Journal(journal.path.parent)


def test_a_newer_format_is_refused_by_name(tmp_path):
    entry = {"format": 2, "type": "register", "previous": None}
    line = rfc8785.dumps(entry | {"hash": sha256(rfc8785.dumps(entry))})
    (tmp_path / "journal.jsonl").write_bytes(line + b"\n")
    with pytest.raises(InputError, match="format 2"):
        Journal(tmp_path)
