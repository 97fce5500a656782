#!/bin/sh
# Usage: hack/venv.sh PYTHON DIRECTORY REQUIREMENTS
# Creates or updates a virtual environment with pinned dependencies and this checkout in it.
set -eu
python=$1 venv=$2 requirements=$3

if [ ! -x "$venv/bin/python" ] || [ ! -x "$venv/bin/pip" ]; then
	if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
		found=$("$python" --version 2>&1) || found="not installed"
		echo "muxd needs Python 3.11 or later, and $python is $found." >&2
		echo "Name another like this: make demo PYTHON=python3.12" >&2
		exit 1
	fi
	"$python" -m venv --clear "$venv"
fi

echo "installing $requirements into $venv" >&2
"$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-deps \
	--requirement "$requirements" --editable .
