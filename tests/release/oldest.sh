#!/usr/bin/env bash
# Runs pytest, with these arguments, on every dependency at the lower bound that pyproject.toml declares.
# torch and the test tools come from .venv, because another torch is gigabytes.
set -euo pipefail
cd "$(dirname "$0")/../.."

oldest=$PWD/.venv-oldest
packages='import site; print(site.getsitepackages()[0])'
test -x "$oldest/bin/python" || .venv/bin/python -m venv "$oldest"
.venv/bin/python -c "$packages" > "$("$oldest/bin/python" -c "$packages")/newest.pth"

bounds=$(grep -oE '"[A-Za-z0-9_.-]+>=[0-9.]+"' pyproject.toml | grep -vE '^"(torch|hatchling)>' | tr -d '"')
# shellcheck disable=SC2086  # One argument for each bound.
"$oldest/bin/pip" install --quiet --no-compile --no-warn-conflicts ${bounds//>=/==} --editable .

export PATH=$oldest/bin:$PATH
python -c 'import torch, transformers; print("torch", torch.__version__, "transformers", transformers.__version__)'
# pytest would also load the plugins of the newer releases that lie beneath. The schema's text is the pinned pydantic's.
export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
exec python -m pytest -p xdist.plugin --deselect tests/study/test_json_schema.py::test_the_shipped_copy_is_current "$@"
