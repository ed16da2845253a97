#!/usr/bin/env bash
# Installs nullarm as a stranger would, from a wheel and from a git URL, and runs the quick start with each.
# Both hold what is committed. Each gets a new environment, outside the checkout.
# `install.sh wheel` or `install.sh git` does one of them.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH

enter() {
    echo "== $1"
    mkdir "$scratch/$1"
    cd "$scratch/$1"
    "${PYTHON:-python3}" -m venv venv
    source venv/bin/activate
}

install() {
    pip install --quiet --no-compile --constraint "$root/constraints.txt" "$1"
}

# expect STATUS TEXT COMMAND...
expect() {
    local status=0
    "${@:3}" > printed.txt 2>&1 || status=$?
    if [[ $status != "$1" ]] || ! grep -F -m 1 -- "$2" printed.txt; then
        cat printed.txt
        echo "Expected status $1 and \"$2\" from: ${*:3}"
        exit 1
    fi
}

quick_start() {
    expect 0 "Wrote demo/study.yaml" nullarm init demo
    expect 0 "The study is valid" nullarm run demo
    expect 0 "Verified" nullarm verify demo
}

from_wheel() {
    git clone --quiet "$root" source
    pip wheel --quiet --no-deps ./source
    rm -rf source
    wheel=$(echo "$PWD"/nullarm-*.whl)
    install "$wheel"
    expect 1 "No module named 'torch'" python -c "import torch"
    printf 'arm,seed,loss\na,1,2.4\na,2,2.5\na,3,2.6\nb,1,2.1\nb,2,2.1\nb,3,2.3\n' > rows.csv
    printf 'name: rows\nresults: rows.csv\nendpoints: {wins: {test: t, metric: loss, arm: b, against: a, better: lower}}\n' > rows.yaml
    expect 0 "rows: supported" nullarm run rows.yaml
    expect 2 "the \`train\` extra" nullarm protect train --model M --data rows.csv --out tuned
    install "${wheel}[train]"
    quick_start
}

from_git() {
    install "nullarm[train] @ git+file://localhost$root"  # pip 23 wants a host.
    quick_start
}

for source in ${1:-wheel git}; do
    enter "$source"
    "from_$source"
done
