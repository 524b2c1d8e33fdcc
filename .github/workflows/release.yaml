# Builds a release from a tag, pushes its image, and makes a draft for a maintainer to publish.
# A run by hand only builds. docs/releasing.md has the steps.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check the tag
        if: github.event_name == 'push'
        run: release/check-tag "$GITHUB_REF_NAME"
      - name: Install Rust
        run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Check that deploy/ is up to date
        run: 'cargo test --locked --test command deploy::'
      - name: Build the binaries, the image, the chart and the checksums
        run: release/build dist
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist
          if-no-files-found: error

  # This job may write, so it runs no code of the crate's dependencies.
  publish:
    if: github.event_name == 'push'
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - name: Check the files
        working-directory: dist
        run: sha256sum --check SHA256SUMS
      - name: Push the image
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          release/push-image dist "docker://ghcr.io/${GITHUB_REPOSITORY,,}"
      - name: Make a draft of the release
        run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --title "$GITHUB_REF_NAME" --notes "See CHANGELOG.md." dist/*
