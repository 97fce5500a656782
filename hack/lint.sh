#!/bin/sh
# Usage: hack/lint.sh VENV_BIN
# Runs every check, even after one fails, so that one run shows all there is to fix.
set -u
bin=$1
failed=

check() {
	echo "==> $*"
	"$@" || failed="$failed
  $*"
}

# As in the tests, a missing tool is a failure only in CI.
skip() {
	echo "==> skipped $1" >&2
	[ "${CI:-}" != true ] || failed="$failed
  skipped $1"
}

# gofmt lists the files that it would change, but exits 0.
gofmt_clean() {
	unformatted=$(gofmt -l "$1") || return
	[ -z "$unformatted" ] || { echo "$unformatted" && false; }
}

check "$bin/ruff" check --quiet
check "$bin/ruff" format --check --quiet
check "$bin/mypy"
check "$bin/lint-imports" --no-logo
check "$bin/python" hack/generate.py --check

if buf=$("$bin/python" -m tests.harness.tools buf); then
	check "$buf" lint proto
else
	skip "buf lint: buf is missing"
fi

if command -v go >/dev/null; then
	for module in $(find . -name '.?*' -prune -o -name go.mod -exec dirname {} \;); do
		check gofmt_clean "$module"
		# With the newest dependencies, vet shares what it compiles with the tests' programs.
		workspace=$PWD/hack/newest/go.work
		[ "$module" != ./hack/etcd ] || workspace=off
		check env GOWORK="$workspace" go vet -C "$module" ./...
	done
else
	skip "gofmt and go vet: install Go"
fi

if [ -n "$failed" ]; then
	echo "Failed:$failed" >&2
	exit 1
fi
