# Every target needs only Rust and a C compiler; tests/tool.sh installs the rest into a cache.

# The Kubernetes version that the tests run against: 1.34 or 1.33.
export KUBERNETES ?= 1.34
# End-to-end tests mostly wait, so more of them run at once than there are cores.
TEST_THREADS ?= 6

.PHONY: build test lint generate

build:
	cargo build --locked --workspace

# `make test T=word` runs the tests whose names contain the word.
test: build
	cargo test --locked --workspace --no-fail-fast -- --test-threads=$(TEST_THREADS) $(T)

lint:
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo check --locked --workspace
	git ls-files -z '*.sh' .ci/run | xargs -0 "$$(tests/tool.sh shellcheck)"

# Rewrites the committed files that are made from others.
generate: build
	target/debug/podfit-crdgen manifests/crds
