#!/usr/bin/env bash
# Checks that every file that states podfit's version agrees with a release's tag.
#
#   release/check.sh v1.2.3
set -euo pipefail
cd "$(dirname "$0")/.."

tag=${1:-}
if [[ ! $tag =~ ^v[0-9]+\.[0-9]+\.[0-9]+$ ]]; then
  echo "The tag is '$tag', but must be like v1.2.3: make release-check TAG=v1.2.3" >&2
  exit 1
fi
version=${tag#v}
status=0

# expect FILE LINE
expect() {
  if ! sed 's/^ *//' "$1" | grep --line-regexp --fixed-strings -- "$2" >/dev/null; then
    echo "$1 needs the line: $2" >&2
    status=1
  fi
}

expect Cargo.toml "version = \"$version\""
expect manifests/chart/Chart.yaml "version: $version"
expect manifests/chart/Chart.yaml "appVersion: $version"
expect manifests/kustomization.yaml "newTag: $version"
expect CHANGELOG.md "## $version"
exit $status
