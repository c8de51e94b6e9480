#!/usr/bin/env bash
# Checks the working tree against the release that hack/released names. The Go code of
# that release's manual and examples must still compile, but for what CHANGELOG.md lists.
# Then its operator runs beside the working tree's, on the same records and Leases.
set -euo pipefail
cd "$(dirname "$0")/.."

here=$PWD
release=$(<hack/released)
work=$(mktemp -d)
unchanged=$(mktemp -d)
trap 'rm -rf "$work" "$unchanged"' EXIT
fail() { echo "released: $*" >&2; exit 1; }

git archive "$release" | tar -x -C "$work"
git archive "$release" | tar -x -C "$unchanged"

# Only the entries above the release's own heading are breaks of that release.
grep -q "^## .*$release" CHANGELOG.md || fail "CHANGELOG.md has no heading for $release"
breaks=$(sed -n "/^## .*$release/q; s/^ *No longer compiles: //p" CHANGELOG.md | tr -d '`,' | sed 's/\.$//')
for broken in $breaks; do
  case $broken in
    *.md:*)
      page=$work/${broken%:*} line=${broken#*:}
      [ "$(sed -n "${line}p" "$page")" = '```go' ] || fail "no Go block of $release begins at $broken"
      sed -i.bak "${line}s/go/text/" "$page" ;;
    examples/?*)
      [ -d "$work/$broken" ] || fail "$release has no $broken"
      rm -r "${work:?}/$broken" ;;
    *) fail "CHANGELOG.md lists $broken, which is neither PAGE.md:LINE nor an example's folder" ;;
  esac
done

# This workspace joins the release's examples, whose tests type-check its manual, to
# the working tree's library.
cd "$work"
rm go.work
go work init ./examples "$here" "$here"/adapters/{controllerruntime,prommetrics}
module=github.com/tenure/tenure
for dir in "" /adapters/controllerruntime /adapters/prommetrics; do
  go mod edit -replace "$module$dir=$here$dir" examples/go.mod
done
cd examples
go vet ./... || fail "an example of $release no longer compiles"
go test -count=1 ./internal/manual || fail "a Go block in the manual of $release no longer compiles"

cd "$here"
assets=$(bash hack/testbins.sh)
KUBEBUILDER_ASSETS=$assets TENURE_RELEASE=$unchanged go test -tags=released -race -count=1 -run=Released ./e2e
