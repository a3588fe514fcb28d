#!/usr/bin/env bash
# Prints install.yaml: the chart with its default values, for users without Helm.
set -euo pipefail
cd "$(dirname "$0")"

cat <<'END'
# Generated from the chart by `make generate`. The CRDs are in crds/, so that deleting this file's objects keeps yours.
apiVersion: v1
kind: Namespace
metadata:
  name: podfit
  labels:
    pod-security.kubernetes.io/enforce: restricted
END
"$(../tests/tool.sh helm)" template podfit chart --namespace podfit --kube-version 1.34.0 --kubeconfig /dev/null \
  --set crds.install=false | grep -v -e '^ *$' -e '^# Source:' -e 'helm.sh/hook'
