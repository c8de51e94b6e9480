#!/usr/bin/env bash
# Makes the nested modules require the root at the given commit. Their replace
# lines serve only this checkout; users get the version that is written here.
set -euo pipefail
cd "$(dirname "$0")/.."

module=github.com/tenure/tenure
commit=$(git rev-parse --verify --quiet "${1:-HEAD}^{commit}") || { echo "repin: no commit $1" >&2; exit 1; }
git merge-base --is-ancestor "$commit" HEAD || { echo "repin: $commit is not on this branch" >&2; exit 1; }
version=$(git describe --tags --exact-match --match 'v[0-9]*' "$commit" 2>/dev/null) ||
  version=v0.0.0-$(TZ=UTC git show -s --format=%cd --date=format-local:%Y%m%d%H%M%S "$commit")-${commit:0:12}

for mod in adapters/*/go.mod examples/go.mod e2e/go.mod; do
  go mod edit -require "$module@$version" "$mod"
done
echo "pinned to $version; commit this by itself, and never rewrite $commit"
