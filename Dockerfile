ARG BUILDER=docker.io/library/rust:1.95-bookworm

FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
# Static, so that the binary runs in an empty image, and in any other that `distlock install` copies it to.
RUN cargo rustc --locked --release --bin distlock -- -C target-feature=+crt-static \
 && mkdir -p /image/etc/ssl/certs \
 && cp target/release/distlock /image/ \
 && cp /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/

FROM scratch
COPY --from=build /image/ /
ENV PATH=/
USER 65532:65532
ENTRYPOINT ["/distlock"]
