# One static program on an empty base. For both architectures: docker buildx build --platform linux/amd64,linux/arm64 .

# It compiles for the target on the builder's own architecture, since this build is slow enough without emulation.
FROM --platform=$BUILDPLATFORM docker.io/library/rust:1.95-bookworm AS build
ARG TARGETARCH
WORKDIR /source
COPY . .
RUN set -eu; \
    case "${TARGETARCH:-$(dpkg --print-architecture)}" in \
      amd64) machine=x86_64 packages="gcc-x86-64-linux-gnu libc6-dev-amd64-cross" ;; \
      arm64) machine=aarch64 packages="gcc-aarch64-linux-gnu libc6-dev-arm64-cross" ;; \
      *) echo "only amd64 and arm64 are built" >&2; exit 1 ;; \
    esac; \
    target=$machine-unknown-linux-gnu; \
    if [ "$machine" != "$(uname -m)" ]; then \
      apt-get update; \
      apt-get install -y --no-install-recommends $packages; \
      rustup target add "$target"; \
    fi; \
    cargo rustc --release --locked --bin pilotlight --target "$target" \
      --config "target.$target.linker='$machine-linux-gnu-gcc'" -- -C target-feature=+crt-static -C strip=symbols; \
    cp "target/$target/release/pilotlight" /pilotlight

FROM scratch
COPY --from=build /pilotlight /pilotlight
USER 65532:65532
EXPOSE 22623
ENTRYPOINT ["/pilotlight"]
