# Every target needs only Rust and a C compiler; tests/tool.sh installs the rest into a cache.

# The Kubernetes version that the tests run against: 1.34 or 1.33.
export KUBERNETES ?= 1.34
# End-to-end tests mostly wait, so more of them run at once than there are cores.
TEST_THREADS ?= 6
# For each target of `make fuzz`.
FUZZ_SECONDS ?= 300

IMAGE ?= podfit:0.1.0
# `release` builds sooner, and its binaries need more memory.
IMAGE_PROFILE ?= lto
# Or podman, or buildah.
BUILDER ?= docker
BINARIES := podfit-recommender podfit-updater podfit-webhook podfit-hpa podfit-nodes kubectl-podfit
HOST = $(shell rustc --print host-tuple)
# Naming the target keeps the static linking away from build scripts and macros.
BUILD_STATIC = RUSTFLAGS="-C target-feature=+crt-static" cargo build --locked --target $(HOST)

include release/release.mk

.DEFAULT_GOAL := build
.PHONY: build demo test test-unit test-triggers test-node bench bench-month fuzz lint audit generate image image-files

build:
	cargo build --locked --workspace

# Stays up until Ctrl-C; `make demo ONCE=1` exits after the last step.
demo: build
	target/debug/podfit-demo $(if $(ONCE),--once)

# `make test T=word` runs the tests whose names contain the word.
test: build
	cargo test --locked --workspace --no-fail-fast -- --test-threads=$(TEST_THREADS) $(T)

# The tests that need no cluster.
test-unit:
	cargo test --locked --workspace --no-fail-fast --lib --bins -- $(T)

# The triggers against real queues and databases, and emulators of cloud services.
test-triggers: build
	cargo test --locked --workspace --test triggers -- --test-threads=3 $(T)

# The chart and the image on a real kubelet. Needs root.
test-node: build
	tests/node/run.sh

# Measures the binaries that the image ships. Its settings are in docs/performance.md.
bench: image-files
	$(BUILD_STATIC) --release --bin podfit-bench
	install -D -t target/bench target/image/bin/* target/$(HOST)/release/podfit-bench
	tests/bench.sh target/bench/podfit-bench

# The recommender's memory and store over a simulated month of rollouts.
bench-month:
	$(BUILD_STATIC) --release --bin podfit-month
	target/$(HOST)/release/podfit-month

# `make fuzz T=formula` runs one target. The limit on address space ends a run that would fill the machine's memory.
fuzz: build
	ulimit -v 4194304 && target/debug/podfit-fuzz --seconds $(FUZZ_SECONDS) $(T)

lint:
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --all-features -- -D warnings
	cargo clippy --locked --workspace --test triggers -- -D warnings
	cargo check --locked --workspace
	RUSTDOCFLAGS="-D warnings" cargo doc --locked --workspace --no-deps
	"$$(tests/tool.sh cargo-deny)" --locked check licenses bans sources
	git ls-files -z '*.sh' .ci/run | xargs -0 "$$(tests/tool.sh shellcheck)"
	"$$(tests/tool.sh ruff)" check --no-cache tests/tests/triggers
	"$$(tests/tool.sh mypy)" --strict --cache-dir=target/mypy tests/tests/triggers
	"$$(tests/tool.sh actionlint)" -shellcheck "$$(tests/tool.sh shellcheck)"

# Checks the dependencies against the RustSec database. Needs the network.
audit:
	"$$(tests/tool.sh cargo-deny)" --locked check advisories

# Rewrites the committed files that are made from others.
generate: build
	target/debug/podfit-crdgen manifests/crds
	manifests/render.sh >manifests/install.yaml
	docs/flags.sh target/debug >docs/flags.md

image: image-files
	$(BUILDER) build --build-context files=target/image --tag $(IMAGE) .

image-files:
	$(BUILD_STATIC) --profile $(IMAGE_PROFILE) $(BINARIES:%=--bin %)
	rm -rf target/image
	install -D -t target/image/bin $(BINARIES:%=target/$(HOST)/$(IMAGE_PROFILE)/%)
	install -D -m 644 -t target/image/etc/ssl/certs /etc/ssl/certs/ca-certificates.crt
