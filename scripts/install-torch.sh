#!/bin/sh
# Installs torch's CPU build for the given Python. On Linux the default build brings gigabytes of CUDA.
# A torch that is there already stays, so install a CUDA build first if you want one.
set -eu
python=$1
version=2.16.0
"$python" -m pip show --quiet torch 2>/dev/null && exit 0
install() { "$python" -m pip install --quiet --no-compile "$@"; }
if [ "$(uname)" = Linux ]; then
    install "torch==$version+cpu" 2>/dev/null && exit 0
    install --retries 1 --timeout 15 --find-links https://download.pytorch.org/whl/cpu/torch/ "torch==$version+cpu" && exit 0
    echo "No CPU build of torch could be had; installing the default build." >&2
fi
install "torch==$version"
