# corral for Linux, built in the engine's VM from the source that corral for macOS carries.
ARG BASE=docker.io/library/debian:trixie-slim@sha256:a72b4433de1cf7d6bae0c4cee74d0547f58601a643b3375f070c51600d63b6b2
FROM ${BASE} AS build
# So that `corral purge` finds this stage too.
LABEL corral.image=1
RUN apt-get update && apt-get install -y --no-install-recommends \
    build-essential ca-certificates libmnl-dev libnftnl-dev pkg-config rustup
COPY host-roots.pem /
ENV SSL_CERT_FILE=/host-roots.pem CARGO_HTTP_CAINFO=/host-roots.pem
RUN rustup toolchain install --profile minimal --no-self-update 1.95.0
COPY source /source
WORKDIR /source
# Without link-time optimisation, which takes more memory than a small VM has.
RUN CARGO_PROFILE_RELEASE_LTO=off CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16 \
    rustup run 1.95.0 cargo build --locked --release --package corral \
    && mkdir /out && mv target/release/corral /out/ && rm -r target \
    && ldd /out/corral | grep -o '/[^ ]*' | xargs cp --dereference --parents -t /out

FROM scratch
COPY --from=build /out /
