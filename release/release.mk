# The steps of a release. .github/workflows/release.yaml runs them on a tag, and docs/releasing.md describes them.

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
# What is published goes into DIST, and what is only needed on the way goes into STAGE.
DIST ?= target/dist
STAGE ?= target/stage
# The image's name without a tag, the OCI registry for the chart, and the repository's web page.
IMAGE_REPOSITORY ?= podfit
CHART_REGISTRY ?= $(error set CHART_REGISTRY, such as oci://registry.example/charts)
HOMEPAGE ?= $(error set HOMEPAGE to the address of the repository on GitHub)
# The commit of the last release, from which `make test-upgrade` starts.
RELEASED ?= a045399

# A platform is linux-amd64, linux-arm64, darwin-amd64, darwin-arm64 or windows-amd64.
PLATFORM ?= linux-amd64
IMAGE_PLATFORMS ?= linux-amd64 linux-arm64
OS = $(firstword $(subst -, ,$(PLATFORM)))
CPU = $(if $(filter %-arm64,$(PLATFORM)),aarch64,x86_64)
TRIPLE = $(CPU)-$(if $(filter linux,$(OS)),unknown-linux-gnu,$(if $(filter darwin,$(OS)),apple-darwin,pc-windows-gnu))
PLUGIN = kubectl-podfit$(if $(filter windows,$(OS)),.exe)
EMULATOR = $(if $(filter $(CPU),$(shell uname -m)),,qemu-$(CPU))
BUILDAH ?= buildah
IMAGE_DESTINATION ?= docker://$(IMAGE_REPOSITORY):$(VERSION)

.PHONY: release-check release-linux release-start release-plugin release-archive release-image release-chart \
	release-index publish-image publish-chart publish-files check-plugin test-install test-upgrade

release-check:
	release/check.sh "$(TAG)"

# The image's files and the plugin's archive for one Linux platform. Another CPU needs its gcc and its Rust target.
release-linux:
	CARGO_TARGET_$(shell echo $(TRIPLE) | tr a-z- A-Z_)_LINKER=$(CPU)-linux-gnu-gcc $(MAKE) image-files HOST=$(TRIPLE)
	rm -rf $(STAGE)/$(PLATFORM)
	mkdir -p $(STAGE)
	cp -R target/image $(STAGE)/$(PLATFORM)
	$(MAKE) release-start release-archive

# Starts each of a Linux platform's binaries, under qemu-user if it is for another CPU.
release-start:
	for binary in $(BINARIES); do $(EMULATOR) $(STAGE)/$(PLATFORM)/bin/$$binary --help >/dev/null || exit; done

# The plugin's archive for macOS, on a Mac, or for Windows, on Linux with MinGW.
release-plugin:
	cargo build --locked --release --target $(TRIPLE) --package podfit-cli
	mkdir -p $(STAGE)/$(PLATFORM)/bin
	cp target/$(TRIPLE)/release/$(PLUGIN) $(STAGE)/$(PLATFORM)/bin
	$(MAKE) release-archive

check-plugin:
	cargo check --locked --target $(TRIPLE) --package podfit-cli

release-archive:
	mkdir -p $(DIST)
	tar -czf $(DIST)/kubectl-podfit-$(VERSION)-$(PLATFORM).tar.gz \
		-C $(abspath $(STAGE))/$(PLATFORM)/bin $(PLUGIN) -C $(CURDIR) LICENSE

# One image for all Linux platforms, in buildah's storage. No step runs in it, so this needs no emulator.
release-image:
	if $(BUILDAH) manifest exists podfit-release; then $(BUILDAH) manifest rm podfit-release; fi
	for platform in $(IMAGE_PLATFORMS); do \
		$(BUILDAH) build --manifest podfit-release --platform linux/$${platform#linux-} \
			--build-context files=$(STAGE)/$$platform . || exit; \
	done

# The chart, with IMAGE_REPOSITORY as its default image.
release-chart:
	rm -rf $(STAGE)/chart
	mkdir -p $(STAGE) $(DIST)
	cp -RL manifests/chart $(STAGE)/chart
	sed -e '/^image:/,/^  repository:/{/^  #/d;s|^  repository:.*|  repository: $(IMAGE_REPOSITORY)|;}' \
		manifests/chart/values.yaml >$(STAGE)/chart/values.yaml
	"$$(tests/tool.sh helm)" package $(STAGE)/chart --destination $(DIST)

# The krew manifest for the plugin's archives in DIST, and the checksums of all that is there.
release-index:
	release/krew.sh $(DIST) $(VERSION) $(HOMEPAGE) >$(DIST)/podfit.yaml
	cd $(DIST) && rm -f SHA256SUMS && sha256sum -- * >SHA256SUMS

publish-image:
	$(BUILDAH) manifest push --all podfit-release $(IMAGE_DESTINATION)

publish-chart:
	"$$(tests/tool.sh helm)" push $(DIST)/podfit-$(VERSION).tgz $(CHART_REGISTRY)

publish-files:
	awk '/^## /{ours = $$2 == "$(VERSION)"; next} ours' CHANGELOG.md | \
		gh release create v$(VERSION) --verify-tag --title "podfit $(VERSION)" --notes-file - $(DIST)/*

# Installs each binary from this repository's last commit, as a user of `cargo install --git` does, and starts it.
test-install:
	for binary in $(BINARIES); do \
		cargo install --locked --force --git file://$(CURDIR) --root $(STAGE)/install --target-dir target/install \
			$(INSTALL_FLAGS) $$(echo $$binary | sed s/kubectl-podfit/podfit-cli/) --bin $$binary && \
		$(STAGE)/install/bin/$$binary --help >/dev/null || exit; \
	done

# Installs the last release, upgrades to this code, and rolls back.
test-upgrade: build target/released-$(RELEASED)
	cd target/released-$(RELEASED) && cargo build --locked --workspace --bins --target-dir target
	PODFIT_RELEASED=$(CURDIR)/target/released-$(RELEASED) cargo test --locked --workspace --test e2e -- --ignored release::upgrade

target/released-$(RELEASED):
	mkdir -p $@.partial
	git archive --output $@.tar $(RELEASED)
	tar -xf $@.tar -C $@.partial
	rm $@.tar
	mv $@.partial $@
