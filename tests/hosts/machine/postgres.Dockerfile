FROM debian:bookworm-slim
RUN install --directory --owner postgres --mode 700 /var/lib/postgresql/data /run/postgresql
ENV PATH=/usr/lib/postgresql/15/bin:/usr/bin
COPY postgres.sh /
USER postgres
STOPSIGNAL SIGINT
CMD ["/postgres.sh"]
