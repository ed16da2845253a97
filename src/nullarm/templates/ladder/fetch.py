"""Copies three corpora from the Hugging Face hub into data/. Files that are already there are left alone."""

import json
from pathlib import Path

from nullarm.lm import read

SOURCES = {
    "math": "openai/gsm8k?config=main&fields=question,answer&rows=0:4400",
    "code": "codeparrot/codeparrot-clean-valid?fields=content&rows=0:4400",
    "fiction": "roneneldan/TinyStories?rows=0:4400",
}

for name, source in SOURCES.items():
    path = Path(__file__).parent / "data" / f"{name}.jsonl"
    if not path.exists():
        lines = [json.dumps({"text": text}) + "\n" for text in read(source)]
        path.parent.mkdir(exist_ok=True)
        path.write_text("".join(lines), "utf-8")
        print(f"Wrote {len(lines)} rows to {path}.")
