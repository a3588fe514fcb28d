#!/usr/bin/env bash
# Prints the path of a program that the tests need, and installs it first if it is missing.
#
#   tests/tool.sh kube-apiserver
#
# A program on PATH is used if it has the pinned minor version. Otherwise the pinned release goes into the cache: from
# conda-forge when a conda tool is on PATH, else from the project's own downloads, checked against their checksums.
# The servers for `make test-triggers` need a conda tool, apt-get, python3 and npm.
set -euo pipefail

program=$1
cache=${PODFIT_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/podfit}

case ${KUBERNETES:=1.34} in
  1.34) kubernetes=1.34.3 ;;
  1.33) kubernetes=1.33.4 ;;
  *) kubernetes=$KUBERNETES ;;
esac

version_flag=(--version)
registry=conda
case $program in
  kube-*) package=kubernetes-server version=$kubernetes ;;
  kubelet) package=kubernetes-node version=$kubernetes ;;
  kubectl) package=kubernetes-client version=$kubernetes version_flag=(version --client) ;;
  etcd) package=etcd version=3.4.16 ;;
  helm) package=kubernetes-helm version=4.2.0 version_flag=(version --short) ;;
  prometheus) package=prometheus version=2.34.0 ;;
  shellcheck) package=shellcheck version=0.11.0 ;;
  cargo-deny) package=cargo-deny version=0.19.0 ;;
  actionlint) package=actionlint version=1.7.12 ;;
  mysqld) package=mysql-server version=9.6.0 ;;
  postgres | initdb | psql) package=postgresql version=18.6 ;;
  rabbitmq-server) package=rabbitmq-server version=4.2.5 version_flag=() ;;
  redis-server | redis-cli) package=redis-server version=8.8.0 ;;
  temporal) package=temporalio-cli version=1.7.0 ;;
  nats-server) registry=debian package=nats-server version=debian version_flag=() ;;
  pgbouncer) registry=debian package=pgbouncer version=debian version_flag=() ;;
  azurite-queue) registry=npm package=azurite version=3.37.0 version_flag=() ;;
  python | moto_server | ruff | mypy)
    registry=pypi package=python-tools version_flag=()
    requirements=$(realpath "$(dirname "$0")/tests/triggers/requirements.txt")
    version=$(sha256sum <"$requirements" | cut -c1-8) ;;
  *) echo "tool.sh: no recipe for $program" >&2 && exit 2 ;;
esac
prefix=$cache/$package-$version

# download URL CHECKSUMS_URL: saves URL under its own name, if its SHA-256 is among the published ones.
download() {
  curl -fsSLO "$1"
  local sum
  sum=$(sha256sum "${1##*/}" | cut -d' ' -f1)
  [[ $(curl -fsSL "$2") == *"$sum"* ]] || { echo "tool.sh: $1 does not match $2" >&2 && exit 1; }
}

install_release() {
  local arch url
  arch=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
  case $package in
    kubernetes-helm)
      url=https://get.helm.sh/helm-v$version-linux-$arch.tar.gz
      download "$url" "$url.sha256sum" ;;
    kubernetes-*)
      url=https://dl.k8s.io/release/v$version/bin/linux/$arch/$program
      download "$url" "$url.sha256" ;;
    etcd)
      url=https://github.com/etcd-io/etcd/releases/download/v$version
      download "$url/etcd-v$version-linux-$arch.tar.gz" "$url/SHA256SUMS" ;;
    prometheus)
      url=https://github.com/prometheus/prometheus/releases/download/v$version
      download "$url/prometheus-$version.linux-$arch.tar.gz" "$url/sha256sums.txt" ;;
    *) echo "tool.sh: install $program $version, or micromamba to fetch it with" >&2 && exit 1 ;;
  esac
  find . -name '*.tar.gz' -exec tar -xzf {} \;
  install -D "$(find . -type f -name "$program")" "$prefix/bin/$program"
}

# Unpacks the package, because installing it would start a daemon. A wrapper adds the libraries that the host may lack.
install_debian() {
  local packages=("$package") archive
  if [[ $package == pgbouncer ]]; then
    read -ra packages <<<"pgbouncer $(apt-cache depends pgbouncer | awk '/Depends: lib(event|c-?ares)/ {printf "%s ", $2}')"
  fi
  apt-get download -qq "${packages[@]}"
  mkdir -p "$prefix/bin"
  for archive in *.deb; do dpkg -x "$archive" "$prefix"; done
  printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" exec "%s" "$@"\n' \
    "$prefix/usr/lib/$(uname -m)-linux-gnu" "$prefix/usr/sbin/$program" >"$prefix/bin/$program"
  chmod +x "$prefix/bin/$program"
}

if [[ ! -x $prefix/bin/$program && ${#version_flag[@]} != 0 && $("$program" "${version_flag[@]}" 2>&1) == *"${version%.*}."* ]]; then
  command -v "$program"
  exit
fi

mkdir -p "$cache"
exec 9>"$prefix.lock"
flock 9
if [[ ! -x $prefix/bin/$program ]]; then
  echo "Installing $package $version into $prefix" >&2
  downloads=$(mktemp -d)
  # Half an installation must not pass for a whole one at the next call.
  trap '[[ $? == 0 ]] || rm -rf "$prefix"; rm -rf "$downloads"' EXIT
  cd "$downloads"
  if [[ $registry == debian ]]; then
    apt-cache show "$package" >/dev/null 2>&1 || apt-get update -qq >&2
    install_debian >&2
  elif [[ $registry == npm ]]; then
    npm install --silent --global --prefix "$prefix" "$package@$version" >&2
  elif [[ $registry == pypi ]]; then
    python3 -m venv "$prefix"
    "$prefix/bin/pip" install --quiet --no-compile --disable-pip-version-check --requirement "$requirements" >&2
  elif conda=$(command -v micromamba || command -v mamba || command -v conda); then
    "$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$package=$version" >&2
  else
    install_release
  fi
fi
echo "$prefix/bin/$program"
