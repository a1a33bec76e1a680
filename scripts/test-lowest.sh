#!/bin/sh
# Runs the tests with every dependency at the lower bound that pyproject.toml gives it.
set -eu
home=.tools/lowest
.venv/bin/python -m venv "$home"
sed -n '/^dependencies/,/^dev/p' pyproject.toml | grep -oE '[a-z][a-z0-9.-]*(\[[a-z]+\])?>=[0-9.]+' |
    sed -E 's/\[.*\]//; s/>=/==/' >"$home/bounds.txt"
scripts/install-torch.sh "$home/bin/python"
"$home/bin/pip" install --quiet --constraint "$home/bounds.txt" --editable '.[train,s3,dev]'
"$home/bin/pytest" -n 2 --dist loadfile "$@"
