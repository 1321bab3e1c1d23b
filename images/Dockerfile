# The sandbox image. `corral build --base REF` replaces the base.
ARG BASE=docker.io/library/debian:trixie-slim@sha256:a72b4433de1cf7d6bae0c4cee74d0547f58601a643b3375f070c51600d63b6b2
FROM ${BASE}
USER root
COPY packages.txt install.sh downloads.txt host-roots.pem /usr/share/corral/
RUN sh /usr/share/corral/install.sh
ENV LANG=C.UTF-8
