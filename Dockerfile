FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --release --locked --package tollgate && cp target/release/tollgate /tollgate

# Commands see this image's programs, so add whatever your agents need here.
FROM debian:bookworm-slim
RUN apt-get update && apt-get install --yes --no-install-recommends \
        build-essential ca-certificates curl git nodejs npm openssh-client procps \
        python3 python3-pip python3-venv ripgrep tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/tollgate tollgate \
    && install --directory --owner tollgate --group tollgate --mode 700 /var/lib/tollgate /srv/storage
COPY --from=build /tollgate /usr/local/bin/tollgate

USER 10001:10001
ENV TOLLGATE_DATA_DIR=/var/lib/tollgate TOLLGATE_LISTEN=0.0.0.0:7070
VOLUME /var/lib/tollgate
EXPOSE 7070
HEALTHCHECK --interval=10s --start-period=30s CMD ["curl", "--fail", "--silent", "http://127.0.0.1:7070/readyz"]
ENTRYPOINT ["tini", "--", "tollgate"]
CMD ["serve"]
