#!/usr/bin/env bash
# Runs the benchmark in a network namespace of its own, because upstream's webhook listens on every interface.
set -euo pipefail

for program in etcd helm kube-apiserver kube-controller-manager kube-scheduler prometheus python \
  rabbitmq-server redis-cli redis-server; do
  "$(dirname "$0")/tool.sh" "$program" >/dev/null
done
exec unshare --net --map-root-user sh -c 'ip link set lo up && exec "$@"' bench "$@"
