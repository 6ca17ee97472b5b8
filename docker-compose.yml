# Tollgate and its database on one machine. docs/deploy.md has the commands.
name: tollgate

x-password: &password ${POSTGRES_PASSWORD:?put POSTGRES_PASSWORD in .env, for example the output of openssl rand -hex 24}

services:
  tollgate:
    build: .
    restart: unless-stopped
    depends_on:
      postgres:
        condition: service_healthy
    # For what the configuration needs: AWS_* for storage, the identity provider's secret, the teams' secrets.
    env_file: .env
    environment:
      DATABASE_URL: postgres://tollgate@postgres/tollgate
      # Apart from the URL, so that any character may be in it.
      PGPASSWORD: *password
      # Optional. Without it the node makes its own, and keeps it in its volume.
      TOLLGATE_CLUSTER_KEY: ${TOLLGATE_CLUSTER_KEY:-}
      TOLLGATE_PREVIOUS_CLUSTER_KEY: ${TOLLGATE_PREVIOUS_CLUSTER_KEY:-}
      TOLLGATE_CONFIG: /etc/tollgate/tollgate.toml
      TOLLGATE_PREVIEW_LISTEN: 0.0.0.0:7080
    ports:
      - 127.0.0.1:7070:7070
      # Previews.
      - 127.0.0.1:7080:7080
    volumes:
      - workspaces:/var/lib/tollgate
      # For `[storage] url = "file:///srv/storage"`. STORAGE_FOLDER may name a folder on another disk, owned by user 10001.
      - ${STORAGE_FOLDER:-storage}:/srv/storage
      - ./deploy/tollgate.toml:/etc/tollgate/tollgate.toml:ro
    cap_drop: [ALL]
    # Enough for an ordinary user to make namespaces and mount a /proc inside them.
    security_opt:
      - no-new-privileges:true
      - seccomp=./deploy/seccomp/tollgate.json
      - systempaths=unconfined
    # More than twice cluster.drain_seconds.
    stop_grace_period: 60s

  postgres:
    image: postgres:17-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: tollgate
      POSTGRES_PASSWORD: *password
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, tollgate]
      interval: 2s
      retries: 30

volumes:
  database:
  storage:
  workspaces:
