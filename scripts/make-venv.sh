#!/bin/sh
# Makes an empty .venv with the Python that .python-version names, unless one that works is there.
set -eu
wanted=$(cat .python-version)
is_wanted() { "$1" -c "import sys; sys.exit('%d.%d' % sys.version_info[:2] != '$wanted')" 2>/dev/null; }

if is_wanted .venv/bin/python && .venv/bin/pip --version >/dev/null 2>&1; then
    .venv/bin/clickprior --help >/dev/null 2>&1 || rm -f .venv/installed
    exit 0
fi
for python in ${PYTHON:-python$wanted python3}; do
    is_wanted "$python" || continue
    "$python" -m venv --clear .venv && exit 0
    echo "$python cannot make a virtual environment. On Debian or Ubuntu, install python$wanted-venv." >&2
    exit 1
done
echo "clickprior needs Python $wanted. Install it, or name it: make demo PYTHON=/path/to/python$wanted" >&2
exit 1
