#!/usr/bin/env bash
# Prints the krew manifest for the plugin's archives in a folder.
#
#   release/krew.sh FOLDER VERSION HOMEPAGE
set -euo pipefail

folder=$1 version=$2 homepage=${3%/}

cat <<END
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: podfit
spec:
  version: v$version
  homepage: $homepage
  shortDescription: Show and explain pod size recommendations
  description: |
    Shows what VerticalPodAutoscalers recommend, explains each figure, and says
    why a pod has or has not been resized.
  platforms:
END

for platform in linux-amd64 linux-arm64 darwin-amd64 darwin-arm64 windows-amd64; do
  archive=kubectl-podfit-$version-$platform.tar.gz
  if [[ ! -f $folder/$archive ]]; then
    echo "$folder/$archive is missing: build the plugin for $platform first." >&2
    exit 1
  fi
  binary=kubectl-podfit
  if [[ $platform == windows-* ]]; then binary+=.exe; fi
  cat <<END
    - selector:
        matchLabels: {os: ${platform%-*}, arch: ${platform#*-}}
      uri: $homepage/releases/download/v$version/$archive
      sha256: "$(sha256sum <"$folder/$archive" | cut -d' ' -f1)"
      bin: $binary
END
done
