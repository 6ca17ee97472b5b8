#!/bin/sh
# The command of the image that stands in for PostgreSQL's own. It takes the same two variables and the same folder.
set -eu
export PGDATA=/var/lib/postgresql/data

if [ ! -e $PGDATA/PG_VERSION ]; then
    echo "$POSTGRES_PASSWORD" >/tmp/password
    initdb --no-sync --encoding UTF8 --auth scram-sha-256 --username "$POSTGRES_USER" --pwfile /tmp/password
    echo "create database $POSTGRES_USER" | postgres --single postgres
    echo 'host all all all scram-sha-256' >>$PGDATA/pg_hba.conf
fi
exec postgres -c 'listen_addresses=*'
