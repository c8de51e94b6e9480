#!/usr/bin/env bash
# Prints a folder that holds kube-apiserver and etcd, fetching them on first use.
# conda-forge's package brings kube-controller-manager too; setup-envtest has none.
set -euo pipefail

kubernetes=1.34.3
here=$(cd "$(dirname "$0")" && pwd)
cache=${TENURE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tenure}

fail() { echo "testbins: $*" >&2; exit 1; }
note() { [ -x "$1/kube-controller-manager" ] || echo "testbins: no kube-controller-manager; tests will play the namespace controller's part" >&2; }
complete() { [ -x "$1/kube-apiserver" ] && [ -x "$1/etcd" ]; }

if [ -n "${KUBEBUILDER_ASSETS:-}" ]; then
  complete "$KUBEBUILDER_ASSETS" || fail "KUBEBUILDER_ASSETS=$KUBEBUILDER_ASSETS lacks kube-apiserver or etcd"
  note "$KUBEBUILDER_ASSETS"
  cd "$KUBEBUILDER_ASSETS" && pwd
  exit
fi

mkdir -p "$cache"
if command -v micromamba >/dev/null; then
  dir=$cache/kubernetes-$kubernetes
  if [ ! -x "$dir/bin/kube-apiserver" ]; then
    micromamba create -q -y -p "$dir" --override-channels -c conda-forge "kubernetes-server=$kubernetes" >&2 ||
      fail "micromamba could not install kubernetes-server $kubernetes; set KUBEBUILDER_ASSETS instead"
  fi
  # Packaged builds of etcd are 3.4, too old for watch-list: client-go would silently list instead.
  if [ ! -x "$dir/bin/etcd" ]; then
    GOWORK=off go -C "$here/tools" build -o "$dir/bin/etcd" go.etcd.io/etcd/server/v3 >&2 ||
      fail "could not build etcd; set KUBEBUILDER_ASSETS instead"
  fi
  echo "$dir/bin"
  exit
fi

dir=$(GOWORK=off go run sigs.k8s.io/controller-runtime/tools/setup-envtest@v0.25.3 \
  use "${kubernetes%.*}.x" --bin-dir "$cache/envtest" -p path) ||
  fail "setup-envtest could not download the binaries; install micromamba or set KUBEBUILDER_ASSETS"
complete "$dir" || fail "setup-envtest left no kube-apiserver and etcd in $dir"
note "$dir"
echo "$dir"
