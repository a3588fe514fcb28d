# All of podfit's binaries, static, with nothing else but the public CA certificates.
#
# `docker build .` compiles in a container. `make image` compiles on the host and passes the result as `files`.

FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN make image-files

FROM scratch AS files
COPY --from=build /src/target/image /

FROM scratch
COPY --from=files / /
ENV PATH=/bin
USER 65532:65532
