#!/usr/bin/env bash
# Runs a command where it can start a kubelet and leave the host as it was: in private network, mount, PID, cgroup, IPC
# and UTS namespaces, under a child of the caller's own cgroups. Every process in it ends with the command.
set -euo pipefail

# Prints "controllers path" for each cgroup v1 hierarchy.
hierarchies() {
  awk -F: '$2 != "" { print $2, $3 }' /proc/self/cgroup
}

own_cgroup() {
  echo "/sys/fs/cgroup/${1#name=}${2%/}"
}

outside() {
  cgroups=()
  trap 'find "${cgroups[@]}" -depth -type d -exec rmdir {} +' EXIT
  while read -r controllers path; do
    parent=$(own_cgroup "$controllers" "$path")
    mkdir "$parent/podfit-$$"
    cgroups+=("$parent/podfit-$$")
    if [[ $controllers == cpuset ]]; then
      cat "$parent/cpuset.cpus" >"$parent/podfit-$$/cpuset.cpus"
      cat "$parent/cpuset.mems" >"$parent/podfit-$$/cpuset.mems"
    fi
  done < <(hierarchies)

  (
    for cgroup in "${cgroups[@]}"; do echo "$BASHPID" >"$cgroup/cgroup.procs"; done
    exec setpriv --pdeathsig KILL \
      unshare --net --mount --pid --cgroup --ipc --uts --fork --kill-child --mount-proc "$0" "$@"
  ) &
  sandbox=$!
  trap 'kill -s KILL "$sandbox"; sleep 2; exit 130' INT TERM
  wait "$sandbox"
}

inside() {
  mount --make-rshared /
  for directory in /run /var/lib /var/log; do mount -t tmpfs tmpfs "$directory"; done

  mount -t tmpfs tmpfs /sys/fs/cgroup
  while read -r controllers path; do
    directory=$(own_cgroup "$controllers" "$path")
    mkdir "$directory"
    mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "$directory"
  done < <(hierarchies)

  # The kubelet insists on these host-wide settings. It is shown the values that it wants, and can change none.
  mount --bind -o ro /proc/sys/vm /proc/sys/vm
  mount --bind -o ro /proc/sys/kernel /proc/sys/kernel
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p /run)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
  done

  # There is no kube-proxy, so the address of the `kubernetes` Service is the node's own.
  "$BUSYBOX" ip link set lo up
  "$BUSYBOX" ip link add cni0 address 02:00:00:00:00:01 type bridge
  "$BUSYBOX" ip address add 10.244.0.1/24 dev cni0
  "$BUSYBOX" ip address add 10.96.0.1/32 dev lo
  "$BUSYBOX" ip link set cni0 up

  # Not `exec`: as process 1, this shell reaps the orphans.
  PODFIT_SANDBOX=1 "$@" || exit
}

if [[ $$ == 1 ]]; then inside "$@"; else outside "$@"; fi
