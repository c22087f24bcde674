# shellcheck shell=bash
# Sourced by the scripts in hack/: cache paths, shared functions, and the environment variables for the cluster.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
export KYARN_CACHE=${KYARN_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/kyarn}
export KYARN_JARS=$KYARN_CACHE/jars
# Never the caller's kubeconfig: tests must not run against a real cluster.
export KUBECONFIG=$KYARN_CACHE/kubeconfig
export KIND_CLUSTER_NAME=kyarn
for list in docker full test cluster; do
  PATH=$KYARN_CACHE/tools/$list/bin:$PATH
done
export PATH=$root/.venv/bin:$PATH

engine_name=kyarn-kind

# `mode` is "stock" or "offline". `hack/cluster up` chooses it, and it is kept until `hack/cluster down`.
use_mode() {
  mode=$1
  if [[ $mode == offline ]]; then
    export DOCKER_HOST=unix:///run/$engine_name/docker.sock DOCKER_BUILDKIT=0
  fi
}
use_mode "$(cat "$KYARN_CACHE/mode" 2>/dev/null || true)"

log_step() { echo "==> $*" >&2; }

die() {
  echo "$(basename "$0"): $*" >&2
  exit 1
}

# Prints a short digest of standard input.
compute_digest() { cksum | tr ' ' -; }

# run_if_changed STAMP KEY COMMAND...: runs the command unless it last succeeded with the same key.
run_if_changed() {
  local stamp=$1 key=$2
  shift 2
  [[ $(cat "$stamp" 2>/dev/null) == "$key" ]] && return
  "$@"
  echo "$key" >"$stamp"
}

# run_quietly COMMAND...: shows the command's output only if it fails.
run_quietly() {
  local output
  output=$("$@" 2>&1) || {
    echo "$output" >&2
    return 1
  }
}

has_image() { docker image inspect "$1" >/dev/null 2>&1; }

get_image_id() { docker image inspect --format '{{.Id}}' "$1"; }

# build_debian_root PACKAGES TARGET: builds a minimal Debian 13 with the comma-separated PACKAGES. TARGET is a
# directory, or - for a tar stream.
# Java's packages do not install without man1.
build_debian_root() {
  mmdebstrap --quiet --variant=essential --dpkgopt='path-exclude=/usr/share/'{doc,man,info,locale}'/*' \
    --dpkgopt='path-include=/usr/share/man/man1' --include="$1" trixie "$2"
}

# import_image [OPTION...] - TAG: creates an image from the tar stream on standard input.
import_image() {
  docker import --change 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin' "$@" >/dev/null
}
