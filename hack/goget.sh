#!/usr/bin/env bash
# Installs HEAD as a user would: each program in testdata/goget becomes a module of
# its own outside the checkout, gets tenure with go get, and must add and remove a
# namespace. First from git, then from the module zips that this produced.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
module=github.com/tenure/tenure
work=$(mktemp -d)
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT
fail() { echo "goget: $*" >&2; exit 1; }

git init -q --bare --initial-branch=main "$work/tenure.git"
git -C "$here" push -q "$work/tenure.git" HEAD:refs/heads/main

# Module caches of our own keep tenure out of the real one, which still saves the
# downloads. -trimpath lets them share compiled packages.
downloaded="file://$(go env GOMODCACHE)/cache/download,$(go env GOPROXY)"
export GOWORK=off GOFLAGS="-trimpath -modcacherw -buildvcs=false"

declare -A versions
try() { # route, program, the module to get, its version
  local dir=$work/$1/$2 output
  mkdir -p "$dir" && cp "$here/testdata/goget/$2/main.go" "$dir" && cd "$dir"
  output=$({ go mod init example.com/user && go get "$3@$4" && go get . && go run .; } 2>&1) || fail "$2 from $1: $output"
  [[ $output == *$'start blue\nstop blue: removed' ]] || fail "$2 from $1 printed: $output"
  versions[$2]=$(go list -m -f '{{.Version}}' "$3")
  case $2 in
    lifecycle)
      output=$(go list -deps .)
      [[ $output != *k8s.io/* ]] || fail "a user of lifecycle alone compiles Kubernetes packages: $output" ;;
    root)
      output=$(go list -m k8s.io/client-go)
      [[ $output == *" v0.34."* ]] || fail "a user of the root module is moved to $output" ;;
  esac
  echo "ok  $2 from $1: $3 ${versions[$2]}"
}

try_all() {
  try "$1" lifecycle "$module" "${versions[lifecycle]:-latest}"
  try "$1" root "$module" "${versions[root]:-latest}"
  for nested in controllerruntime prommetrics; do
    try "$1" "$nested" "$module/adapters/$nested" "${versions[$nested]:-latest}"
  done
}

GOMODCACHE=$work/git-cache GOPROXY=$downloaded GOPRIVATE=$module GIT_CONFIG_COUNT=2 \
  GIT_CONFIG_KEY_0="url.file://$work/tenure.git.insteadOf" GIT_CONFIG_VALUE_0="https://$module" \
  GIT_CONFIG_KEY_1=protocol.file.allow GIT_CONFIG_VALUE_1=always \
  try_all git

GOMODCACHE=$work/zip-cache GOPROXY=file://$work/git-cache/cache/download GOSUMDB=off GOVCS='*:off' \
  try_all zips
