#!/usr/bin/env bash
# Prints the path of the pinned golangci-lint, installing it on first use.
set -euo pipefail

version=2.12.2
cache=${TENURE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tenure}
dir=$cache/golangci-lint-$version

if [ ! -x "$dir/bin/golangci-lint" ]; then
  mkdir -p "$cache"
  if command -v micromamba >/dev/null; then
    micromamba create -q -y -p "$dir" --override-channels -c conda-forge "golangci-lint=$version" >&2
  else
    GOWORK=off GOBIN=$dir/bin go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$version" >&2
  fi
fi
echo "$dir/bin/golangci-lint"
