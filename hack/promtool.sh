#!/usr/bin/env bash
# Prints the path of promtool. If there is none, it unpacks the distribution's package, which needs
# no root. conda-forge's prometheus package does not have the tool.
set -euo pipefail

cache=${TENURE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tenure}
dir=$cache/promtool

command -v promtool && exit
if [ ! -x "$dir/usr/bin/promtool" ]; then
  command -v apt-get >/dev/null || { echo "promtool is not on PATH; install it" >&2; exit 1; }
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  cd "$work"
  # Package lists of its own, because a fresh machine has none.
  mkdir -p lists/partial "$dir"
  apt=(-qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")
  apt-get "${apt[@]}" update >&2
  # Some releases have it in a package of its own.
  { apt-get "${apt[@]}" download promtool 2>/dev/null || apt-get "${apt[@]}" download prometheus; } >&2
  dpkg-deb -x ./*.deb "$dir"
fi
echo "$dir/usr/bin/promtool"
