#!/usr/bin/env bash
# Fails if the working tree breaks the exported API of the given commit, or of the
# release that hack/released names.
set -euo pipefail
cd "$(dirname "$0")/.."

base=${1:-$(<hack/released)}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/base"
git archive "$base" | tar -x -C "$work/base"
GOBIN=$work GOWORK=off go install golang.org/x/exp/cmd/apidiff@v0.0.0-20261121134650-e1094eeca1b5

broken=0
for mod in "$work"/base/go.mod "$work"/base/adapters/*/go.mod; do
  [ -f "$mod" ] || continue
  dir=$(dirname "${mod#"$work"/base/}")
  module=$(awk '$1 == "module" { print $2 }' "$mod")
  # Outside the workspace, or the root module's pattern would take in the nested ones.
  (cd "$work/base/$dir" && GOWORK=off "$work/apidiff" -m -w "$work/old" "$module" 2>&1 | { grep -v '^Ignoring internal' || true; })
  breaks=$(cd "$dir" && GOWORK=off "$work/apidiff" -m -incompatible "$work/old" "$module" 2>"$work/log") || { cat "$work/log" >&2; exit 1; }
  if [ -n "$breaks" ]; then
    printf '%s breaks the API of %s:\n%s\n' "$module" "$base" "$breaks" >&2
    broken=1
  else
    echo "ok  $module"
  fi
done
exit $broken
