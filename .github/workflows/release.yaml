# Publishes the image, the chart and the plugin. Each step is a target of release/release.mk.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          # The upgrade test builds the last release from the history.
          fetch-depth: 0
          persist-credentials: false
      - run: make release-check TAG="$GITHUB_REF_NAME"
      - run: make test
      - run: make test-upgrade
      - run: make test-install INSTALL_FLAGS=--debug

  build:
    strategy:
      matrix:
        include:
          - {platform: linux-amd64, runner: ubuntu-24.04, step: release-linux, triple: x86_64-unknown-linux-gnu}
          - platform: linux-arm64
            runner: ubuntu-24.04
            step: release-linux
            triple: aarch64-unknown-linux-gnu
            packages: gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
          - platform: windows-amd64
            runner: ubuntu-24.04
            step: release-plugin
            triple: x86_64-pc-windows-gnu
            packages: gcc-mingw-w64-x86-64
          - {platform: darwin-amd64, runner: macos-15, step: release-plugin, triple: x86_64-apple-darwin}
          - {platform: darwin-arm64, runner: macos-15, step: release-plugin, triple: aarch64-apple-darwin}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - if: matrix.packages
        run: sudo apt-get update && sudo apt-get install --yes ${{ matrix.packages }}
      - run: rustup toolchain install && rustup target add ${{ matrix.triple }}
      - run: make ${{ matrix.step }} PLATFORM=${{ matrix.platform }}
      # An artifact loses the files' modes, and a tar file keeps them.
      - run: tar -cf ${{ matrix.platform }}.tar target/dist target/stage
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: ${{ matrix.platform }}.tar

  publish:
    needs: [check, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          path: target/artifacts
          merge-multiple: true
      - run: for archive in target/artifacts/*.tar; do tar -xf "$archive"; done
      - name: Name the image and the chart, in the lower case that registries require
        run: |
          {
            echo "IMAGE_REPOSITORY=ghcr.io/${GITHUB_REPOSITORY,,}"
            echo "CHART_REGISTRY=oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
            echo "HOMEPAGE=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
          } >>"$GITHUB_ENV"
      - run: make release-image release-chart release-index
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          buildah login --username "$GITHUB_ACTOR" --password-stdin ghcr.io <<<"$GH_TOKEN"
          "$(tests/tool.sh helm)" registry login --username "$GITHUB_ACTOR" --password-stdin ghcr.io <<<"$GH_TOKEN"
          make publish-image publish-chart publish-files
