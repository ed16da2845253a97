"""Files to rows, and rows to tokens."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from lm import tiny

from nullarm.errors import InputError
from nullarm.lm import IGNORED, Encoding, LanguageModel, encode, read

CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yo"}]
LONG_CHAT = [{"role": "system", "content": "Yo"}, *CHAT, {"role": "user", "content": "Yo?"}, CHAT[1]]
MODEL = tiny.model()


def supervised(rows, template=tiny.CHAT, **options):
    lm = LanguageModel(MODEL, tiny.tokenizer(template))
    examples = encode(lm, rows, Encoding(**options))
    return [lm.tokenizer.decode([label for label in row.labels[1:] if label != IGNORED]) for row in examples]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", '{"text": "é, a"}\n{"text": "b\u2028c"}'),
        ("a.JSONL", '\ufeff{"Text": "é, a", "id": 1}\r\n\r\n{"text": " "}\r\n{"text": "b\u2028c"}\r\n'),
        ("a.jsonl", '```json\n# joined\n{"text": "é, a"}\n\ufeff{"text": "b\u2028c"}\n```\n'),
        ("a.json", json.dumps([{"text": "é, a"}, "b\u2028c"], indent=2)),
        ("a.csv", 'id,text\n1,"é, a"\n,\n2,b\u2028c\n'),
        ("a.csv", "id;text\n1;é, a\n2;b\u2028c\n"),
        ("a.csv", "sep=;\r\nMy rows\r\nid; text\r\n1; é, a\r\n2; b\u2028c\r\n"),
        ("a.csv", "text\né, a\nb\u2028c\n"),
        ("a.tsv", "id\ttext\n1\té, a\n2\tb\u2028c\n"),
    ],
)
def test_formats_give_the_same_rows(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert read(tmp_path / name) == ["é, a", "b\u2028c"]


@pytest.mark.parametrize(
    "record",
    [
        {"messages": CHAT},
        CHAT,
        {"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Yo"}]},
        {"messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}, CHAT[1]]},
        {"prompt": CHAT[:1], "completion": CHAT[1:]},
        {"prompt": "Hi", "chosen": CHAT, "rejected": "No"},
        {"instruction": "Hi", "input": "", "output": "Yo"},
        {"question": "Hi", "answer": "Yo"},
    ],
)
def test_chat_dialects_give_the_same_conversation(tmp_path, record):
    assert read(tiny.jsonl(tmp_path / "chat.jsonl", [record])) == [CHAT]


def test_options_pick_rows_and_fields(tmp_path):
    path = tiny.jsonl(tmp_path / "a.jsonl", [{"q": f"q{n}", "a": f"a{n}"} for n in range(4)])
    assert read(f"{path}?fields=q,a&rows=1:3") == ["q1\na1", "q2\na2"]
    with pytest.raises(InputError, match="Did you mean `rows`"):
        read(f"{path}?row=1:3")
    with pytest.raises(InputError, match="in rows 9:"):
        read(f"{path}?fields=q&rows=9:")


def test_folders_of_text_and_data_sets(tmp_path):
    import datasets

    records = datasets.Dataset.from_dict({"text": ["one", "two"]})
    records.save_to_disk(tmp_path / "arrow")
    records.to_parquet(tmp_path / "hub" / "test.parquet")
    for number, text in enumerate(records["text"]):
        (tmp_path / f"{number}.txt").write_text(text)
    for source in (
        records,
        tmp_path,
        tmp_path / "arrow",
        f"{tmp_path}/hub?split=test",
        tmp_path / "hub/test.parquet",
    ):
        assert read(source) == ["one", "two"]
    with pytest.raises(InputError, match="split"):
        read(tmp_path / "hub")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b"", "no text"),
        ("a.jsonl", b'{"text": "a"}\n\n{"text": "b}\n', "line 3"),
        ("a.jsonl", b'{"text": "a"}\n{"body": "b"}', "line 2 has no text.*'body'"),
        ("a.jsonl", b'{"text": null}', "`text` is missing"),
        ("a.jsonl", b'{"text": 3}', "must be text"),
        ("a.jsonl", b'{"text": "\\ud83d"}', "surrogate"),
        ("a.jsonl", b'{"messages": "hello"}', "a conversation is a list"),
        ("a.jsonl", b'{"messages": [{"role": "asistant", "content": "a"}]}', "Did you mean `assistant`"),
        ("a.txt", "é".encode("cp1252"), "not UTF-8"),
        ("a.txt", "a".encode("utf-16-le"), "not UTF-8"),
        ("a.txt", b"some text and a \0", "NUL"),
        ("a.csv", b"id,text\n1,a,b\n", "line 2"),
        ("a.pdf", b"%PDF", "must end in"),
    ],
)
def test_bad_files_name_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)


def test_a_mistyped_name_gets_the_nearest(tmp_path):
    tiny.jsonl(tmp_path / "train.jsonl", ["a"])
    with pytest.raises(InputError, match=r"Did you mean `train\.jsonl`"):
        read(tmp_path / "trian.jsonl")


def test_only_assistant_turns_and_their_endings_are_supervised():
    assert supervised([LONG_CHAT]) == ["Yo</s>Yo</s>"]
    assert supervised([LONG_CHAT], template=None) == [" Yo</s> Yo</s>"]
    assert supervised([("2+2=", "4")]) == ["4</s>"]


def test_a_template_that_rewrites_earlier_turns():
    marks_last = tiny.CHAT.replace("{{ turn.content }}", "{{ '!' if loop.last }}{{ turn.content }}")
    assert supervised([LONG_CHAT], marks_last) == ["Yo</s>Yo</s>"]


def test_rows_with_nothing_to_learn_are_reported(caplog):
    assert supervised([CHAT[:1], CHAT]) == ["Yo</s>"]
    assert "1 of 2 rows" in caplog.text
    with pytest.raises(InputError, match="max-length"):
        supervised([CHAT], max_length=5)


@given(st.text("abc ", min_size=1, max_size=40), st.integers(2, 12))
def test_splitting_a_long_text_predicts_each_token_once(text, limit):
    assert "".join(supervised([text], max_length=limit)) == text[1:] + "</s>"


def test_cutting_is_reported(caplog):
    assert supervised(["abcdef"], max_length=4, overflow="cut") == ["bcd"]
    assert "cut at 4 tokens" in caplog.text
