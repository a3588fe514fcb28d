#!/usr/bin/env bash
# Runs the tests that need a real kubelet, or another program that only Debian packages.
# Arguments choose cargo's packages, and default to the workspace.
#
# The image is made by the repository's Dockerfile. To spare a second build it holds the debug binaries and the
# libraries that they load; IMAGE_FILES=target/image, after `make image-files`, tests the static ones instead.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [[ $EUID != 0 || ! -d /sys/fs/cgroup/memory ]] || ! command -v apt-get >/dev/null; then
  echo "NOT RUN: the real-kubelet tests need root, cgroup v1 and apt." >&2
  exit 1
fi

work=$PWD/target/node
debian=$work/debian

# Unpacked rather than installed, because installing containerd would start it on the host.
if [[ ! -d $debian ]] || ! command -v buildah >/dev/null; then
  apt-get update -qq
  command -v buildah >/dev/null || apt-get install -qq --yes --no-install-recommends buildah libseccomp2 >/dev/null
  rm -rf "$work"
  mkdir -p "$work/packages"
  (cd "$work/packages" && apt-get download -qq -o APT::Sandbox::User=root \
    busybox-static containerd containernetworking-plugins libfaketime prometheus runc)
  find "$work/packages" -name '*.deb' -exec dpkg-deb --extract {} "$debian.partial" \;
  mv "$debian.partial" "$debian"
fi
busybox=$(find "$debian" -type f -name busybox -perm -u+x -print -quit)

# The sandbox has no network to install these through.
for program in etcd helm kube-apiserver kube-controller-manager kube-scheduler kubectl kubelet; do
  tests/tool.sh "$program" >/dev/null
done

rm -rf "$work/files" "$work/images" "$work/storage"
mkdir -p "$work/files/bin" "$work/images"
if [[ -z ${IMAGE_FILES:-} ]]; then
  IMAGE_FILES=$work/files
  for component in recommender updater webhook hpa nodes; do
    strip -o "$IMAGE_FILES/bin/podfit-$component" "target/debug/podfit-$component"
  done
  ldd target/debug/podfit-recommender | grep -o '/[^ ]*' | xargs cp --parents --dereference -t "$IMAGE_FILES"
  cp --parents /etc/ssl/certs/ca-certificates.crt "$IMAGE_FILES"
fi

# archive NAME ARGUMENTS…: builds the image localhost/NAME:test into images/.
archive() {
  local buildah=(buildah --storage-driver vfs --root "$work/storage/root" --runroot "$work/storage/run")
  "${buildah[@]}" build --quiet --pull-never --tag "$1" "${@:2}" >/dev/null
  "${buildah[@]}" push --quiet "$1" "docker-archive:$work/images/$1.tar:localhost/$1:test"
}
archive podfit --build-context "files=$IMAGE_FILES" .
archive busybox --file tests/node/busybox.Dockerfile "$(dirname "$busybox")"

LIBFAKETIME=$(find "$debian" -name libfaketimeMT.so.1)
export NODE_FILES=$work BUSYBOX=$busybox LIBFAKETIME PROMTOOL=$debian/usr/bin/promtool
cargo test --locked "${@:---workspace}" --test e2e --config "target.'cfg(all())'.runner='tests/node/sandbox.sh'" \
  -- --ignored --nocapture --test-threads=1 real_node:: faults:: chart::
