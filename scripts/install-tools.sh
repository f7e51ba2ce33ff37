#!/usr/bin/env bash
# Installs the servers and the linter that the tests need and this machine lacks.
# Debian's packages go where apt puts them; conda-forge's go under $ONCEWARD_TOOLS.
set -euo pipefail

tools=${ONCEWARD_TOOLS:?run this through make}
export PATH="$PATH:/usr/sbin"

debian=()
command -v redis-server >/dev/null || debian+=(redis-server)
command -v mariadbd >/dev/null || debian+=(mariadb-server)
command -v initdb >/dev/null || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || debian+=(postgresql)
command -v npm >/dev/null || debian+=(nodejs npm)

if ((${#debian[@]})); then
  echo "installing from Debian: ${debian[*]}"
  as_root=()
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${debian[@]}"
fi

from_conda_forge() {
  local dir=$1 program=$2 package=$3
  [[ -x $tools/$dir/bin/$program ]] && return
  if ! command -v micromamba >/dev/null; then
    echo "$package comes from conda-forge: install micromamba, or put $program in $tools/$dir/bin" >&2
    exit 1
  fi
  echo "installing from conda-forge into $tools/$dir: $package"
  micromamba create -y -q -p "$tools/$dir" -c conda-forge "$package"
}

from_conda_forge lint golangci-lint golangci-lint=2.12.2
from_conda_forge redis8 redis-server redis-server=8.8.0
from_conda_forge valkey valkey-server valkey-server=9.1.0
