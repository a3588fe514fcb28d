#!/usr/bin/env bash
# Prints docs/flags.md from the --help of the binaries in a folder.
set -euo pipefail
bin=$1

section() {
  local title=$1 program=$2
  shift 2
  printf '\n## %s\n\n```text\n' "$title"
  # Neither a terminal's width nor the caller's environment may show in the text.
  env -i COLUMNS=120 "$bin/$program" "$@" --help </dev/null 2>&1 | sed 's/ *$//'
  echo '```'
}

cat <<'TEXT'
# Flags

`make generate` writes this page from each binary's `--help`.

The controllers read flags as Go programs do: `-flag` or `--flag`, `_` or `-`, `--flag=false` or `--flag=True`, and the last
of a repeat wins. Durations are Go's, with days as well: `90s`, `1h30m`, `8d`. An upstream flag that is not listed here,
such as `--stderrthreshold`, is accepted and logged once as ignored. `$NAMESPACE` is the namespace that podfit is installed
in, and `kube-system` if it is unset.
TEXT
for program in podfit-recommender podfit-updater podfit-webhook podfit-hpa podfit-nodes; do
  section "$program" "$program"
done
section "kubectl podfit" kubectl-podfit
for command in scan get explain doctor suggest report nodes replay replay-replicas; do
  # The flags that choose a cluster are the same for every command.
  section "kubectl podfit $command" kubectl-podfit "$command" | sed -z 's/\n\nCluster:\(\n[^\n]\+\)*//'
done
